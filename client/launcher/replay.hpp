// Leaves the file system and the standard streams as the compiler would have.
#pragma once

#include "client/build/command_result.hpp"

namespace kiln::launcher {

/// Throws if a file or standard output cannot be written. The compiler can then be run, and will
/// report that in its own way.
void replay(const client::CommandResult& result);

}  // namespace kiln::launcher
