#include "engine/graph/graph.hpp"

#include <unordered_set>
#include <utility>

#include <kiln/client.hpp>

namespace kiln::engine {
namespace {

std::vector<const Node*> operands_first(const std::vector<Value>& outputs) {
  struct Visit {
    const Node* node;
    std::size_t next_operand = 0;
  };
  std::vector<const Node*> order;
  std::unordered_set<const Node*> seen;
  std::vector<Visit> path;
  const auto enter = [&](const Value& value) {
    if (seen.insert(&Node::of(value)).second) path.push_back({&Node::of(value)});
  };

  for (const Value& output : outputs) {
    enter(output);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_operand < visit.node->operands().size()) {
        enter(visit.node->operands()[visit.next_operand++]);
      } else {
        order.push_back(visit.node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

Graph::Graph(std::vector<Value> inputs, std::vector<Value> outputs)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), nodes_(operands_first(outputs_)) {
  std::unordered_set<const Node*> listed;
  for (const Value& value : inputs_) {
    const Node& node = Node::of(value);
    if (node.as<Input>() == nullptr) {
      throw Error("compile: inputs[" + std::to_string(listed.size()) + "] (" + node.name() +
                  ") was not made by input()");
    }
    if (!listed.insert(&node).second) {
      throw Error("compile: the input '" + node.name() + "' is listed twice");
    }
  }
  for (const Node* node : nodes_) {
    if (node->as<Input>() != nullptr && !listed.contains(node)) {
      throw Error("compile: the outputs need the input '" + node->name() +
                  "', which is not listed");
    }
  }
}

}  // namespace kiln::engine
