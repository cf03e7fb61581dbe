// The rewrites that need to know who reads a value.
#pragma once

#include <cstddef>

#include "engine/rewrite/rewrite.hpp"

namespace kiln::engine {

/// Strips each scan of the results that nothing reads, and of the operands that only those needed,
/// and then optimises its body.
Replacements trim_scans(const Graph& graph);

/// The most instructions that fusion puts in one node. Longer kernels gain nothing, since memory
/// traffic is already amortised, and they are slow to compile and rarely shared.
inline constexpr std::size_t max_fused_instructions = 64;

/// The most arrays that the later passes give one node. A GPU's kernel takes the strides of each as
/// parameters, which have 4 KB in all.
inline constexpr std::size_t max_merged_arrays = 22;

/// Joins Maps to the Maps and Reduces that read them, so that intermediate values stay in
/// registers. One that is also needed elsewhere becomes a further result of a joined Map, and no op
/// is copied into two of them.
Replacements fuse_maps(const Graph& graph);

/// Removes the kernels that, after fusion, only multiply or divide by 1, or subtract 0.
Replacements drop_identities(const Graph& graph);

/// Joins each Map to the one whose result it reads, where all its other operands are ready by then.
Replacements merge_maps(const Graph& graph);

/// Joins reductions along rows, and the Maps before and after them, into RowMaps. A row then stays
/// in the cache through all of a softmax or a normalisation.
Replacements fuse_rows(const Graph& graph);

/// Has the programs that read a kernel's result compute it themselves, where that takes only a few
/// instructions on another of its results.
Replacements recompute_results(const Graph& graph);

/// Makes a result of the register that several results of a Map come from, such as the `x` of both
/// `x / 2` and `x * x`, so that recompute_results can keep it in their place.
Replacements store_common_sources(const Graph& graph);
/// Removes the results that this leaves with no reader.
Replacements drop_unread_results(const Graph& graph);

}  // namespace kiln::engine
