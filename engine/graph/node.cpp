#include "engine/graph/node.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include <kiln/client.hpp>

namespace kiln::engine {
namespace {

std::vector<Type> infer_types(const Input& input, const std::vector<Value>&) {
  return {input.type};
}

std::vector<Type> infer_types(const Constant& constant, const std::vector<Value>&) {
  Type type{constant.tensor.dtype(), {}};
  for (const std::int64_t extent : constant.tensor.shape()) {
    type.axes.push_back(extent == 1 ? Axis::broadcast : Axis::any);
  }
  return {type};
}

std::vector<Type> infer_types(const Map& map, const std::vector<Value>& operands) {
  const Program& program = map.program;
  if (!std::ranges::equal(program.parameters, operands, {}, {}, &Value::dtype)) {
    throw Error(program.name() + ": the operands do not have the types of its parameters");
  }

  // As in NumPy, operands line up at their last axes.
  std::vector<Axis> axes;
  for (const Value& operand : operands) {
    const std::vector<Axis>& own = operand.axes();
    if (own.size() > axes.size())
      axes.insert(axes.begin(), own.size() - axes.size(), Axis::broadcast);
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] == Axis::any) axes[axes.size() - own.size() + axis] = Axis::any;
    }
  }

  std::vector<Type> types;
  types.reserve(program.results.size());
  for (const Program::Register result : program.results) {
    types.push_back({program.dtype(result), axes});
  }
  return types;
}

}  // namespace

std::vector<Value> Node::apply(Primitive primitive, std::vector<Value> operands) {
  return std::make_shared<const Node>(Passkey{}, std::move(primitive), std::move(operands))
      ->results();
}

Node::Node(Passkey, Primitive primitive, std::vector<Value> operands)
    : primitive_(std::move(primitive)),
      operands_(std::move(operands)),
      types_(
          std::visit([&](const auto& each) { return infer_types(each, operands_); }, primitive_)) {}

// Releasing operands in the ordinary way would recurse once for each node of a chain. Instead the
// outermost destructor keeps a list, and those that it sets off only add their operands to it.
Node::~Node() {
  static thread_local std::vector<Value>* to_release = nullptr;
  if (to_release != nullptr) {
    std::ranges::move(operands_, std::back_inserter(*to_release));
    return;
  }
  to_release = &operands_;
  while (!operands_.empty()) {
    const Value released_after_the_pop = std::move(operands_.back());
    operands_.pop_back();
  }
  to_release = nullptr;
}

std::vector<Value> Node::results() const {
  std::vector<Value> values;
  values.reserve(types_.size());
  for (int position = 0; std::cmp_less(position, types_.size()); ++position) {
    values.push_back(Value(shared_from_this(), position));
  }
  return values;
}

std::string Node::name() const {
  return std::visit(Overloaded{[](const Input& input) { return input.name; },
                               [](const Constant&) { return std::string("constant"); },
                               [](const Map& map) { return map.program.name(); }},
                    primitive_);
}

}  // namespace kiln::engine
