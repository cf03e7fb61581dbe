// Generates the C++ source of the CPU kernels that combine a Reduce's terms.
#pragma once

#include <cstdint>

#include "engine/cpu/kernel_source.hpp"
#include "engine/scalar/op.hpp"

namespace kiln::engine::cpu {

/// Converts a matrix of terms, whose rows are `stride` elements apart, and combines them into some
/// accumulators.
using FoldKernel = void(std::int64_t rows, std::int64_t columns, const void* terms,
                        std::int64_t stride, void* accumulators);

/// The FoldKernel with an accumulator for each row.
inline constexpr const char* fold_rows_symbol = "kiln_fold_rows";
/// The FoldKernel with an accumulator for each column.
inline constexpr const char* fold_columns_symbol = "kiln_fold_columns";
/// Like fold_columns, for terms that have the accumulators' type already.
inline constexpr const char* merge_symbol = "kiln_merge";

/// The source of those three kernels. It holds no other op, so all
/// reductions of a kind share it.
KernelSource fold_source(const ScalarOp& combine, DType term, DType accumulator);

}  // namespace kiln::engine::cpu
