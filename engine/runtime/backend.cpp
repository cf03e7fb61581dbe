#include "engine/runtime/backend.hpp"

#include <algorithm>

#include "engine/tensor/storage.hpp"

namespace kiln::engine {

bool Backend::can_overwrite(const Tensor& tensor, const Shape& shape) const {
  return Storage::is_disposable(tensor) && tensor.shape() == shape && tensor.device() == device_;
}

Tensor Backend::writable(const Tensor& tensor, const Shape& shape) {
  if (can_overwrite(tensor, shape)) return tensor;
  Tensor fresh = allocate(tensor.dtype(), shape);
  copy(fresh, tensor);
  return fresh;
}

Tensor Backend::dense(const Tensor& tensor) {
  return is_dense(tensor) ? tensor : writable(tensor, tensor.shape());
}

void Backend::add_map_results(const Node& node, TensorSpan operands, const Shape& shape,
                              Tensors& results) {
  for (const Inferred& result : node.inferred()) {
    const auto spare = std::ranges::find_if(operands, [&](const Tensor& operand) {
      return operand.dtype() == result.type.dtype && can_overwrite(operand, shape);
    });
    results.push_back(spare != operands.end() ? *spare : allocate(result.type.dtype, shape));
  }
}

std::vector<bool> uniform_operands(const Node& node) {
  std::vector<bool> is_uniform;
  for (const Value& operand : node.operands()) is_uniform.push_back(type_of(operand).is_uniform());
  return is_uniform;
}

void interpret_scalars(const Node& node, TensorSpan operands, Tensors& results) {
  const Program& program = node.as<Map>()->program;
  std::vector<Number> registers;
  registers.reserve(program.register_count());
  for (const Tensor& operand : operands) registers.push_back(number_in(operand));
  program.execute(registers);
  for (const Program::Register result : program.results) {
    const Type& type = node.type(results.size());
    results.emplace_back(type.dtype, Shape(type.axes.size(), 1));
    store(registers[result], results.back().data(), type.dtype);
  }
}

}  // namespace kiln::engine
