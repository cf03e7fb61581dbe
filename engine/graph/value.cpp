#include <utility>

#include <kiln/client.hpp>
#include <kiln/value.hpp>

#include "engine/graph/cell.hpp"
#include "engine/graph/inference.hpp"

namespace kiln {

using namespace engine;

Value::Value(std::shared_ptr<const Node> node, int position)
    : node_(std::move(node)), position_(position) {}

Value Value::literal(const Tensor& number) {
  return make(Constant{.tensor = number, .weak = true});
}

DType Value::dtype() const { return type_of(*this).dtype; }
int Value::rank() const { return static_cast<int>(axes().size()); }
const std::vector<Axis>& Value::axes() const { return type_of(*this).axes; }

Value input(std::string name, DType dtype, int rank) {
  if (rank < 0) throw Error("input: the rank of '" + printable(name) + "' is negative");
  return input(std::move(name), dtype, std::vector<Axis>(rank, Axis::any));
}

Value input(std::string name, DType dtype, std::vector<Axis> axes) {
  return make(Input{std::move(name), {dtype, std::move(axes)}});
}

Value constant(const Tensor& tensor) {
  return make(Constant{dense_copy(tensor), axes_of(tensor.shape())});
}

Parameter parameter(const Tensor& initial, std::string name) {
  if (name.empty()) name = "parameter";
  return Parameter(make(Shared{std::make_shared<Cell>(
      Cell{std::move(name), initial.dtype(), initial.shape(), false, dense_copy(initial)})}));
}

Tensor Parameter::get() const {
  const Turn::Claim claim{made_by<Shared>(*this)->cell.get(), false};
  const Turn turn({&claim, 1});
  return dense_copy(*claim.cell->tensor);
}

void Parameter::set(const Tensor& tensor) const {
  Cell& cell = *made_by<Shared>(*this)->cell;
  if (tensor.dtype() != cell.dtype || tensor.shape() != cell.shape) {
    throw Error("Parameter::set: '" + printable(cell.name) + "' is " + to_string(cell.dtype) +
                " of shape " + to_string(cell.shape) + ", but the tensor is " +
                to_string(tensor.dtype()) + " of shape " + to_string(tensor.shape()));
  }
  const Turn::Claim claim{&cell, true};
  const Turn turn({&claim, 1});
  cell.tensor = dense_copy(tensor);
}

}  // namespace kiln
