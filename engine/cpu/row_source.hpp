// Generates the C++ source of a RowMap's CPU kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/codegen/row_plan.hpp"
#include "engine/cpu/kernel_source.hpp"

namespace kiln::engine::cpu {

/// Runs a RowMap's program on one row, which is `runs` runs of `length` adjacent elements. `data`
/// points to each operand, each result and each buffer, and `strides` has the distance between the
/// runs of each. One that is the same along a row is a single element.
using RowKernel = void(std::int64_t runs, std::int64_t length, void* const* data,
                       const std::int64_t* strides);

struct RowSource {
  explicit RowSource(const RowPlan& plan);

  KernelSource kernel;
  std::string symbol;
  std::size_t operand_count;
  /// For each operand and then each result.
  std::vector<bool> is_per_row;
  /// The dtype of each buffer, in which one pass keeps a row for a later one.
  std::vector<DType> buffers;
};

}  // namespace kiln::engine::cpu
