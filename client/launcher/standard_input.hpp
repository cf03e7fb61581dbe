// The source that a command takes from the launcher's standard input.
#pragma once

#include <optional>

#include "toolchain/key/plan.hpp"

namespace kiln::launcher {

/// Reads standard input to its end, and leaves it as readable as it was, in case the compiler has
/// to run by itself. Nothing if it is neither a pipe nor a file at its start.
std::optional<toolchain::StandardInput> peek_standard_input();

}  // namespace kiln::launcher
