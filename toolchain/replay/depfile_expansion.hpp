// Rewrites a stored depfile, the Makefile rules that -MD writes, with a caller's own paths.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "toolchain/cmdline/compiler.hpp"

namespace kiln::toolchain {

/// Expands the pattern of a depfile from GCC or Clang, and breaks its lines where that compiler
/// would have for these paths.
std::string expand_depfile(std::string_view pattern, std::span<const std::string> paths,
                           Family family);

}  // namespace kiln::toolchain
