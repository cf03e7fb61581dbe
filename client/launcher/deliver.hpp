// Leaves the file system and the standard streams as the compiler would have.
#pragma once

#include "client/completion.hpp"

namespace kiln::launcher {

/// Throws, having printed nothing, if a file cannot be written. See Invocation for the flag.
void deliver(const client::Completion& completion, bool spares_empty_file);

}  // namespace kiln::launcher
