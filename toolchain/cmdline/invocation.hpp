// What the launcher must know of a command line before it asks for a result.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/key/path_keying.hpp"

namespace kiln::toolchain {

struct Invocation {
  /// Why the bare compiler must run, if it must. `none` for a call that only asks for information.
  std::optional<Reason> bypass{};
  /// The name of the first source or other input, for the ledger. Empty if that name is random.
  std::string subject{};
  PathKeying keying = PathKeying::movable;  ///< The keying to try unless the settings choose one.
  /// Whether it is quicker to hash the inputs than to wait for the stat cache, and no less good.
  bool has_small_inputs = true;
  bool reads_standard_input = false;  ///< The command names that as a source.
  /// A source that a framework has given a random name.
  std::optional<std::string> anonymous_source{};
};

/// Analyses a command. `words` are its arguments after argv[0].
Invocation parse_invocation(const Compiler& compiler, std::vector<std::string> words);

}  // namespace kiln::toolchain
