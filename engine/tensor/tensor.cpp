#include <algorithm>
#include <cstring>

#include <kiln/client.hpp>
#include <kiln/tensor.hpp>

#include "engine/tensor/dtype.hpp"
#include "engine/tensor/layout.hpp"
#include "engine/tensor/memory.hpp"

namespace kiln {

using engine::to_string;

struct Tensor::State {
  DType dtype;
  void* data;
  Shape shape;
  Strides strides;
  std::int64_t size;
  std::shared_ptr<const void> owner;
};

namespace {

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Tensor zeros(DType dtype, Shape shape) {
  const std::int64_t bytes = engine::byte_count(dtype, shape);
  const std::shared_ptr<void> memory = engine::allocate_host(bytes);
  std::memset(memory.get(), 0, bytes);
  return Tensor::wrap(dtype, memory.get(), std::move(shape), {}, memory);
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : Tensor(zeros(dtype, std::move(shape))) {}

Tensor::Tensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Tensor Tensor::wrap(DType dtype, void* data, Shape shape, Strides strides,
                    std::shared_ptr<const void> owner) {
  const std::int64_t size = engine::byte_count(dtype, shape) / engine::size_of(dtype);
  if (strides.empty()) strides = dense_strides(shape);
  if (strides.size() != shape.size()) {
    throw Error("Tensor::wrap: the strides " + to_string(strides) + " do not fit the shape " +
                to_string(shape));
  }
  if (data == nullptr && size > 0) throw Error("Tensor::wrap: the data pointer is null");
  if (reinterpret_cast<std::uintptr_t>(data) % engine::size_of(dtype) != 0) {
    throw Error("Tensor::wrap: the data is not aligned for " + to_string(dtype));
  }
  return Tensor(std::make_shared<const State>(
      State{dtype, data, std::move(shape), std::move(strides), size, std::move(owner)}));
}

DType Tensor::dtype() const { return state_->dtype; }
int Tensor::rank() const { return static_cast<int>(state_->shape.size()); }
const Shape& Tensor::shape() const { return state_->shape; }
const Strides& Tensor::strides() const { return state_->strides; }
std::int64_t Tensor::size() const { return state_->size; }
void* Tensor::data() const { return state_->data; }

void* Tensor::data_as(DType wanted) const {
  if (wanted != dtype()) {
    throw Error("Tensor: the elements are " + to_string(dtype()) + ", not " + to_string(wanted));
  }
  return data();
}

const void* Tensor::item_as(DType wanted) const {
  if (size() != 1) {
    throw Error("Tensor::item: the shape " + to_string(shape()) + " is not that of one element");
  }
  return data_as(wanted);
}

}  // namespace kiln
