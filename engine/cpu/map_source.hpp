#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <kiln/client.hpp>

#include "engine/scalar/program.hpp"

namespace kiln::engine::cpu {

/// What starts the definition of an op.
inline constexpr const char* inline_specifiers = "__attribute__((always_inline)) static inline";

/// For source that includes no header and links no library.
Request kernel_request(std::string signature, std::string source);

/// Runs a Map's program on `count` elements. `data` points to each operand and then to each result.
/// An operand of a uniform type is one element, and the others are `count` adjacent ones. A
/// result may be in the very place of an operand.
///
/// Rank, strides, broadcasting and threads are all left to map_loop.hpp. So a kernel has only
/// flat, vectorised loops, is quick to compile and serves every layout.
using MapKernel = void(std::int64_t count, void* const* data);

/// The kernel's exported name, which profiles and backtraces show.
std::string map_symbol(const Program& program);

/// `is_uniform` has an entry for each parameter.
Request map_request(const Program& program, const std::vector<bool>& is_uniform);

}  // namespace kiln::engine::cpu
