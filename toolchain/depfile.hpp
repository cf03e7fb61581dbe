// Makefile rules, as -MD writes them, for a caller whose paths are not the builder's.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "toolchain/compiler.hpp"

namespace kiln::toolchain {

/// Expands the pattern of a depfile from GCC or Clang, and breaks its lines where that compiler
/// would have for these paths.
std::string expand_depfile(std::string_view pattern, std::span<const std::string> paths,
                           Family family);

}  // namespace kiln::toolchain
