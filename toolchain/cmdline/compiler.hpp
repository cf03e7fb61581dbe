// Finding a compiler, and telling what kind it is.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "schema/job_generated.h"
#include "toolchain/cmdline/environment.hpp"
#include "toolchain/trace/stat_cache.hpp"

namespace kiln::toolchain {

using schema::Family;
using schema::Reason;

struct Compiler {
  /// Throws, saying where it looked, if there is no such compiler. "nvrtc" names that library, and
  /// a shim or a forwarding script names the compiler behind it. If the search ends at the same
  /// unchanged file as `before`, that file is not examined again.
  static Compiler find(const std::string& name, const Environment& environment,
                       const std::optional<Compiler>& before = std::nullopt);

  /// The value of `nested_variable` to run this compiler with.
  [[nodiscard]] std::string nesting(const Environment& environment) const;
  /// The compiler's installation directory, which holds its `bin`. Empty for a wrapper.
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

/// The parts of a program's name between hyphens, without any version suffix.
std::vector<std::string_view> name_parts(std::string_view program);
/// The family that a program's name suggests, with any target prefix and version suffix.
std::optional<Family> family_by_name(std::string_view program);

/// Whether a file is a known compiler's own executable, and does not only have such a name.
bool is_known_compiler(const std::string& file);

/// The path of the program that `execvp` would run.
std::optional<std::string> find_program(std::string_view name, std::string_view search_path);

/// The real directory of `program`, or its parent if that directory is a `bin` or a `lib`.
std::string installation_of(const std::string& program);

}  // namespace kiln::toolchain
