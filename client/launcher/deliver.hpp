// Leaves the file system and the standard streams as the compiler would have.
#pragma once

#include "client/completion.hpp"

namespace kiln::launcher {

/// Throws, having printed nothing, if a file cannot be written. `assembled` says that the main
/// output is an object file.
void deliver(const client::Completion& completion, bool assembled);

}  // namespace kiln::launcher
