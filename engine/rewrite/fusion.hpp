#pragma once

#include <cstddef>

#include "engine/rewrite/rewrite.hpp"

namespace kiln::engine {

/// The most instructions that fusion puts in one Map. Longer kernels gain nothing, since memory
/// traffic is already amortised, and they are slow to compile and rarely shared.
inline constexpr std::size_t max_fused_instructions = 64;

/// Joins Maps, so that intermediate values stay in registers. One that is also needed elsewhere
/// becomes a further result of the joined Map, and no op is copied into two of them.
Replacements fuse_maps(const Graph& graph);

}  // namespace kiln::engine
