#pragma once

#include <cstdint>
#include <string>

#include <kiln/client.hpp>

#include "engine/graph/node.hpp"

namespace kiln::engine::cpu {

/// Runs a Map's program on `count` elements. `data` points to each operand and then to each result.
/// An operand of a uniform type is one element, and the others are `count` adjacent ones.
///
/// Rank, strides, broadcasting and threads are all left to map_loop.hpp. So a kernel has only
/// flat, vectorised loops, is quick to compile and serves every layout.
using MapKernel = void(std::int64_t count, void* const* data);

/// The kernel's exported name, which profiles and backtraces show.
std::string map_symbol(const Program& program);

Request map_request(const Map& map, const Node& node);

}  // namespace kiln::engine::cpu
