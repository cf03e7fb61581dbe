// A caller's environment variables and standard streams.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/job_generated.h"

namespace kiln::toolchain {

/// Whether a variable is one that is known to affect compilers. No such value is a secret, so it
/// may be stored, shown and sent to a sandbox. docs/caching.md lists them.
bool is_known_variable(std::string_view name);

/// The caller's environment at one moment. A compiler gets all of it. None of it is in the key: a
/// trace has the variables that its run consulted.
class Environment {
 public:
  /// This process's own.
  Environment();
  explicit Environment(std::span<const std::string> variables);

  /// Each NAME=VALUE, in order.
  [[nodiscard]] std::vector<std::string_view> variables() const;
  /// Empty if the variable is not set.
  [[nodiscard]] std::string_view value(std::string_view name) const;
  /// PATH, or the default that `execvp` uses when it is unset.
  [[nodiscard]] const std::string& search_path() const { return search_path_; }
  /// NAME=VALUE for each known variable that is set, sorted.
  [[nodiscard]] const std::vector<std::string>& known() const { return known_; }
  /// Equal for environments with equal variables.
  [[nodiscard]] const std::string& text() const { return all_; }

  /// Records what this process's standard streams are, for a compiler that is to print to them.
  void note_streams();
  [[nodiscard]] const schema::StreamsT& streams() const { return streams_; }

 private:
  void add(std::string_view variable);

  std::string all_{'\0'};  ///< Each NAME=VALUE between NULs, because one copy is cheaper than many.
  std::vector<std::string> known_;
  std::string search_path_ = "/bin:/usr/bin";
  schema::StreamsT streams_;
};

}  // namespace kiln::toolchain
