#pragma once

#include <vector>

#include "engine/graph/node.hpp"

namespace kiln::engine {

/// A closed computation: outputs, and every input that they need. Immutable.
class Graph {
 public:
  /// Throws Error if one of `inputs` is not an Input or is listed twice, or if one is missing.
  Graph(std::vector<Value> inputs, std::vector<Value> outputs);

  [[nodiscard]] const std::vector<Value>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Value>& outputs() const { return outputs_; }

  /// The nodes that the outputs need, each after its operands. The order depends only on the
  /// graph's structure, never on addresses or on the order in which it was built.
  [[nodiscard]] const std::vector<const Node*>& nodes() const { return nodes_; }

 private:
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<const Node*> nodes_;
};

}  // namespace kiln::engine
