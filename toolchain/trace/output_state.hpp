// What is at an output's path before a tool writes there.
//
// One tool writes into an old file and another replaces it. That makes no difference if the old
// file is an ordinary one, so a result serves whether such a file is there or not. Anything else,
// such as a hard link or a file with another mode, is described, and needs a result of its own.
#pragma once

#include <sys/stat.h>

#include <string>

namespace kiln::toolchain {

mode_t current_umask();

/// Empty for a file that is missing or ordinary. Its permissions must be `mode` less the umask,
/// unless `mode` is negative. `status` is from `lstat`, and all zero for a missing file.
std::string state_of_output(const struct stat& status, int mode);
std::string state_of_output(const std::string& path, int mode);

}  // namespace kiln::toolchain
