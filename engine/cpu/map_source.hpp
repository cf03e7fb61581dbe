// Generates the C++ source of a Map's CPU kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/cpu/kernel_source.hpp"

namespace kiln::engine::cpu {

/// Runs a Map's program on `count` elements. `data` points to each operand and then to each result.
/// An operand of a uniform type is one element, and the others are `count` adjacent ones. A result
/// may have the same address as an operand.
///
/// Rank, strides, broadcasting and threads are all left to map_loop.hpp. So a kernel has only
/// flat, vectorised loops, is quick to compile and serves every layout.
using MapKernel = void(std::int64_t count, void* const* data);

std::string map_symbol(const Program& program);

/// The source of a program's MapKernel. `is_uniform` has an entry for each parameter.
KernelSource map_source(const Program& program, const std::vector<bool>& is_uniform);

}  // namespace kiln::engine::cpu
