// Generates the innermost kernel of matrix products and convolutions, for the caller's vector unit.
#pragma once

#include <cstdint>
#include <string>

#include "engine/cpu/kernel_source.hpp"

namespace kiln::engine::cpu {

/// Computes one tile of C, which stays in vector registers throughout:
///
///   c[i * stride + j] (+)= the sum over k below `depth` of a[rows[i] + k * step] * b[lines[k] + j]
///
/// With tables of offsets for the rows of A and of B, it reads a matrix or an image's windows where
/// they lie.
using TileKernel = void(std::int64_t depth, const void* a, const std::int64_t* rows,
                        std::int64_t step, const void* b, const std::int64_t* lines, void* c,
                        std::int64_t stride, bool adds);

struct TileSize {
  int rows;
  int vectors;
};

struct VectorUnit {
  /// That of this machine.
  static VectorUnit own();

  int bytes;
  int registers;

  /// The tile that does the most work for each load. Two registers more hold a line of B, and one
  /// an element of A.
  [[nodiscard]] TileSize full() const { return {registers >= 32 ? 8 : 6, 2}; }
  /// For the last rows, and for the last columns.
  [[nodiscard]] static TileSize low() { return {4, 2}; }
  [[nodiscard]] TileSize narrow() const { return {full().rows, 1}; }
};

std::string tile_symbol(TileSize size);

/// The source of a TileKernel of each of the three sizes.
KernelSource tile_source(DType dtype, VectorUnit unit);

}  // namespace kiln::engine::cpu
