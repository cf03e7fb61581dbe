#include "engine/runtime/iteration.hpp"

#include <algorithm>

#include "engine/tensor/layout.hpp"

namespace kiln::engine {

Iteration collapse(const Shape& shape, std::span<const Tensor> tensors) {
  Iteration loops;
  loops.strides.reserve(tensors.size());
  for (const Tensor& tensor : tensors) loops.strides.push_back(broadcast_strides(tensor, shape));

  // The strides of the loops so far overwrite those of the axes that they came from.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto runs_on = [&](const Strides& strides) {
      return strides[loops.extents.size() - 1] == strides[axis] * shape[axis];
    };
    if (!loops.extents.empty() && std::ranges::all_of(loops.strides, runs_on)) {
      loops.extents.back() *= shape[axis];
    } else {
      loops.extents.push_back(shape[axis]);
    }
    for (Strides& strides : loops.strides) strides[loops.extents.size() - 1] = strides[axis];
  }

  const bool is_one_element = loops.extents.empty();
  if (is_one_element) loops.extents = {1};
  for (Strides& strides : loops.strides) {
    strides.resize(loops.extents.size());
    if (is_one_element) strides.front() = 1;
  }
  return loops;
}

}  // namespace kiln::engine
