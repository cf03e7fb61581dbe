// Arithmetic on shapes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <kiln/tensor.hpp>

namespace kiln::engine {

/// The size of a dense tensor. Throws Error if an extent is negative or the size overflows.
std::int64_t byte_count(DType dtype, const Shape& shape);

/// The strides that read `tensor` as if it were broadcast to `shape`: zero where it stretches.
Strides broadcast_strides(const Tensor& tensor, const Shape& shape);

/// The element of `tensor` that lands at row-major position `index` when it is broadcast to
/// `shape`. Plain rather than fast.
std::byte* element_at(const Tensor& tensor, const Shape& shape, std::int64_t index);

/// A dense, row-major tensor with the same elements.
Tensor dense_copy(const Tensor& tensor);

/// "(2, 3)"
std::string to_string(const Shape& shape);

}  // namespace kiln::engine
