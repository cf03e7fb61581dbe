#include "engine/interpreter/interpreter.hpp"

#include <array>
#include <unordered_map>

#include "engine/graph/shapes.hpp"
#include "engine/tensor/layout.hpp"

namespace kiln::engine {
namespace {

/// Given the parameters in `registers`, appends the result of each instruction.
void execute(const Program& program, std::vector<Number>& registers) {
  for (const auto& [op, dtype, sources] : program.instructions) {
    std::array<Number, max_arity> operands;
    for (std::size_t each = 0; each < sources.size(); ++each) {
      operands.at(each) = registers[sources[each]];
    }
    registers.push_back(narrow(op->evaluate({operands.data(), sources.size()}), dtype));
  }
}

std::vector<Tensor> evaluate(const Map& map, const Node& node, std::span<const Tensor> operands) {
  const Shape shape = map_shape(node, operands);
  std::vector<Tensor> results;
  for (const Type& type : node.types()) results.emplace_back(type.dtype, shape);

  std::vector<Number> registers;
  for (std::int64_t index = 0; index < results.front().size(); ++index) {
    registers.clear();
    for (const Tensor& operand : operands) {
      registers.push_back(load(element_at(operand, shape, index), operand.dtype()));
    }
    execute(map.program, registers);
    for (std::size_t each = 0; each < results.size(); ++each) {
      const Tensor& result = results[each];
      store(registers[map.program.results[each]], element_at(result, shape, index), result.dtype());
    }
  }
  return results;
}

}  // namespace

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> arguments) {
  check_arguments(graph, arguments);

  std::unordered_map<const Node*, std::vector<Tensor>> results;
  const auto look_up = [&](const std::vector<Value>& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const Value& value : values) {
      tensors.push_back(results.at(&Node::of(value))[Node::position_of(value)]);
    }
    return tensors;
  };

  for (std::size_t each = 0; each < arguments.size(); ++each) {
    results[&Node::of(graph.inputs()[each])] = {arguments[each]};
  }
  for (const Node* node : graph.nodes()) {
    const std::vector<Tensor> operands = look_up(node->operands());
    std::visit(Overloaded{[](const Input&) {},
                          [&](const Constant& constant) { results[node] = {constant.tensor}; },
                          [&](const Map& map) { results[node] = evaluate(map, *node, operands); }},
               node->primitive());
  }
  return look_up(graph.outputs());
}

}  // namespace kiln::engine
