// Finding a compiler, and telling what kind it is.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "schema/job_generated.h"
#include "toolchain/environment.hpp"
#include "toolchain/trace/memo.hpp"

namespace kiln::toolchain {

using schema::Family;

struct Compiler {
  /// Throws, saying where it looked, if there is none. The name "nvrtc" means that library,
  /// and a shim or a forwarding script means the compiler behind it.
  /// If the search ends at the very file that `before` did, that file is not examined again.
  static Compiler find(const std::string& name, const Environment& environment,
                       const std::optional<Compiler>& before = std::nullopt);

  /// The value of `nested_variable` to run it with.
  [[nodiscard]] std::string nesting(const Environment& environment) const;
  /// The installation that it belongs to: what holds its `bin`. Empty for a wrapper.
  [[nodiscard]] std::string prefix() const;
  [[nodiscard]] bool is_cuda() const { return family == Family::nvcc || family == Family::nvrtc; }

  std::string name;  ///< As the caller typed it.
  std::string path;
  /// For a wrapper, only a guess at whose options it takes.
  Family family = Family::gcc;
  /// Anything but a known compiler's own executable: a script, ccache, another vendor's driver.
  bool wrapper = false;
  Stamp stamp{};
};

/// The family that a program's name suggests, with any target prefix and version suffix.
std::optional<Family> family_by_name(std::string_view program);

/// What `execvp` would run.
std::optional<std::string> find_program(std::string_view name, std::string_view search_path);

/// What holds the `bin` or `lib` that `program` really lies in; otherwise its real directory.
std::string installation_of(const std::string& program);

}  // namespace kiln::toolchain
