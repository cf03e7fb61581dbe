#pragma once

#include <kiln/client.hpp>

namespace kiln::cuda {

/// What a module for the emulator exports, and the emulator takes for a cubin.
inline constexpr const char* image_symbol = "kiln_emulated_image";

/// From a request for CUDA source, to one that builds the same text for the emulator.
Request emulated_request(const Request& request);

}  // namespace kiln::cuda
