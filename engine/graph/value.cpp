#include <utility>

#include <kiln/client.hpp>
#include <kiln/value.hpp>

#include "engine/graph/node.hpp"
#include "engine/tensor/layout.hpp"

namespace kiln {

using engine::Node;

Value::Value(std::shared_ptr<const Node> node, int position)
    : node_(std::move(node)), position_(position) {}

Value Value::literal(const Tensor& number) {
  return Node::apply(engine::Constant{.tensor = number, .weak = true}).front();
}

DType Value::dtype() const { return engine::type_of(*this).dtype; }
int Value::rank() const { return static_cast<int>(axes().size()); }
const std::vector<Axis>& Value::axes() const { return engine::type_of(*this).axes; }

Value input(std::string name, DType dtype, int rank) {
  if (rank < 0) throw Error("input: the rank of '" + name + "' is negative");
  return input(std::move(name), dtype, std::vector<Axis>(rank, Axis::any));
}

Value input(std::string name, DType dtype, std::vector<Axis> axes) {
  return Node::apply(engine::Input{std::move(name), {dtype, std::move(axes)}}).front();
}

Value constant(const Tensor& tensor) {
  return Node::apply(engine::Constant{engine::dense_copy(tensor)}).front();
}

}  // namespace kiln
