// The text of the engine's CUDA kernels. Each is one kernel, includes nothing, and takes extents
// and strides as arguments. Every parameter is made of 8-byte words, which launch.hpp lays out.
// Several are built into one cubin, so each is written for CombinableSource.
#pragma once

#include <string>
#include <vector>

#include "engine/graph/primitive.hpp"

namespace kiln::engine::cuda {

/// Every kernel runs in blocks of this many threads, along x.
inline constexpr int block_size = 256;
inline constexpr int warp_size = 32;

struct Source {
  /// The kernel's name in errors and in the ledger.
  std::string signature;
  /// The entry point's name in `text`, up to its `_ID`.
  std::string symbol;
  /// What follows prelude().
  std::string text;
  /// The elements in a pack: as many as one 16-byte access holds of any array, but at most 4.
  int width = 1;
};

/// What all kernels start with. Their walks have room for `depth` loops.
std::string prelude(int depth);

/// A Map's kernel, whose parameters are (walk, operands..., results...). The walk is over the
/// operands that are not uniform, and then the results, a pack to a thread. A result may have the
/// same address as an operand.
Source map_source(const Program& program, const std::vector<bool>& is_uniform);

/// A Reduce's kernel, whose parameters are (kept walk, reduced walk, log2 spacing, log2 workers,
/// identity, operands..., totals). The walks are over the operands that are not uniform, and only
/// the second is in packs.
///
/// `workers` threads of a block, `spacing` apart, share the terms of one total.
/// Blocks that differ in y share them too, and each y has a row of totals.
Source reduce_source(const Program& terms, const ScalarOp& combine,
                     const std::vector<bool>& is_uniform);

/// The most that Source::width can be with an array of this type.
int pack_width(DType dtype);

Program binary_program(const ScalarOp& op, DType dtype);
/// Defines `T`, as which a `dtype` is stored, and `T combine(T, T)`.
std::string combine_definition(const ScalarOp& combine, DType dtype);

/// The one dtype that stands for all those whose elements are copied alike.
DType copied_as(DType dtype);

}  // namespace kiln::engine::cuda
