// The work that needs CUDA's libraries in the process, and so happens in kiln-run.
#pragma once

#include <span>
#include <string>

#include "base/channel.hpp"

namespace kiln::toolchain {

/// NVRTC as a command: [OPTION | --name=EXPRESSION]... SOURCE -o OUTPUT. It writes PTX if OUTPUT
/// ends in ".ptx", schema::NvrtcProducts if in ".products", and otherwise a cubin. It prints the
/// log to standard error, and each lowered name as a line of standard output. Returns the exit
/// status.
int run_nvrtc(const std::string& library, std::span<const std::string> words);

/// Sends an empty frame once the library is loaded, and then answers each command with its status.
/// A command has NULs between its words, and carries its two streams and any precompiled header.
void serve_nvrtc(const std::string& library, Channel& resident);

/// Prints each visible GPU's compute capability, such as "90", on a line.
void print_gpus();

}  // namespace kiln::toolchain
