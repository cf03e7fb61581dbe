#include "engine/graph/shapes.hpp"

#include <algorithm>

#include <kiln/client.hpp>

#include "engine/tensor/layout.hpp"

namespace kiln::engine {
namespace {

bool has_type(const Tensor& tensor, const Type& type) {
  const auto fits = [](std::int64_t extent, Axis axis) { return axis == Axis::any || extent == 1; };
  return tensor.dtype() == type.dtype && std::ranges::equal(tensor.shape(), type.axes, fits);
}

[[noreturn]] void throw_mismatch(const Node& node, std::span<const Tensor> operands,
                                 bool one_could_stretch) {
  std::vector<std::string> shapes;
  for (std::size_t each = 0; each < operands.size(); ++each) {
    if (operands[each].rank() == 0) continue;
    shapes.push_back(Node::of(node.operands()[each]).name() + " is " +
                     to_string(operands[each].shape()));
  }
  throw Error(node.name() + ": the shapes do not match: " + join(shapes, ", ") +
              (one_could_stretch
                   ? "; an axis of extent 1 stretches only if its input declares it Axis::broadcast"
                   : ""));
}

}  // namespace

void check_arguments(const Graph& graph, std::span<const Tensor> arguments) {
  const std::vector<Value>& inputs = graph.inputs();
  if (arguments.size() != inputs.size()) {
    const auto name = [](const Value& input) { return Node::of(input).name(); };
    throw Error("call: the function takes (" + join(inputs, ", ", name) +
                "), but the number of arguments is " + std::to_string(arguments.size()));
  }
  for (std::size_t each = 0; each < inputs.size(); ++each) {
    const Tensor& argument = arguments[each];
    const Type& type = type_of(inputs[each]);
    if (!has_type(argument, type)) {
      throw Error("call: the input '" + Node::of(inputs[each]).name() + "' is " + to_string(type) +
                  ", but its argument is " + to_string(argument.dtype()) + " of shape " +
                  to_string(argument.shape()));
    }
  }
}

Shape map_shape(const Node& node, std::span<const Tensor> operands) {
  constexpr std::int64_t unknown = -1;
  Shape shape(node.types().front().axes.size(), unknown);
  for (std::size_t each = 0; each < operands.size(); ++each) {
    const std::vector<Axis>& axes = type_of(node.operands()[each]).axes;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] == Axis::broadcast) continue;
      const std::int64_t extent = operands[each].shape()[axis];
      std::int64_t& common = shape[shape.size() - axes.size() + axis];
      if (common == unknown) common = extent;
      if (common != extent) throw_mismatch(node, operands, common == 1 || extent == 1);
    }
  }
  std::ranges::replace(shape, unknown, 1);
  return shape;
}

}  // namespace kiln::engine
