// The directives that a CUDA source begins with, which NVRTC can take precompiled.
#pragma once

#include <string_view>

namespace kiln::toolchain {

/// The start of `source`, up to the end of its last leading `#include`, or of the conditional that
/// has one. It has only comments and plain directives, and is empty if there is no such `#include`.
std::string_view leading_directives(std::string_view source);

}  // namespace kiln::toolchain
