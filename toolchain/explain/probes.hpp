// Probes: the small test programs with which build tools find out what a compiler can do.
#pragma once

#include <string_view>

namespace kiln::toolchain {

/// Whether Autoconf, CMake, Meson or PyTensor gives such a path to a probe's file or directory.
bool is_probe_path(std::string_view path);

}  // namespace kiln::toolchain
