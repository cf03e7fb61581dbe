// The graph's nodes, and the few primitives that they apply.
//
// Nodes are immutable and point only to their operands, so a graph has no cycles, graphs share
// parts freely, and a rewrite that is abandoned has changed nothing.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include <kiln/tensor.hpp>
#include <kiln/value.hpp>

#include "engine/graph/type.hpp"
#include "engine/scalar/program.hpp"

namespace kiln::engine {

/// An argument of the function.
struct Input {
  std::string name;
  Type type;
};

struct Constant {
  Tensor tensor;
  /// A plain number in the user's code, which adapts to the type of what it is combined with.
  bool weak = false;
};

/// Broadcasts its operands together and runs a program at each element. An op starts as a Map of
/// one instruction, and fusion joins Maps into longer ones.
struct Map {
  Program program;
};

/// Code that handles primitives visits this variant, so a new one does not compile until type
/// inference, the interpreter and every device handle it.
using Primitive = std::variant<Input, Constant, Map>;

/// Makes one visitor out of several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// One application of a primitive. A Value is one result of one node.
class Node : public std::enable_shared_from_this<Node> {
  struct Passkey {};

 public:
  /// Makes a node, infers its types and returns its results. Throws Error if the primitive does not
  /// take these operands.
  static std::vector<Value> apply(Primitive primitive, std::vector<Value> operands = {});

  static const Node& of(const Value& value) { return *value.node_; }
  /// Which of its node's results `value` is.
  static int position_of(const Value& value) { return value.position_; }

  Node(Passkey, Primitive primitive, std::vector<Value> operands);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  [[nodiscard]] const Primitive& primitive() const { return primitive_; }
  /// The primitive if it is a `Kind`, and otherwise null.
  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&primitive_);
  }

  [[nodiscard]] const std::vector<Value>& operands() const { return operands_; }
  /// The type of each result.
  [[nodiscard]] const std::vector<Type>& types() const { return types_; }
  [[nodiscard]] std::vector<Value> results() const;

  /// What messages call this node: an input's name, or a Map's ops.
  [[nodiscard]] std::string name() const;

 private:
  Primitive primitive_;
  std::vector<Value> operands_;
  std::vector<Type> types_;
};

inline const Type& type_of(const Value& value) {
  return Node::of(value).types()[Node::position_of(value)];
}

/// Whether two handles are the same result of the same node. (`==` builds a comparison.)
struct SameValue {
  bool operator()(const Value& a, const Value& b) const {
    return &Node::of(a) == &Node::of(b) && Node::position_of(a) == Node::position_of(b);
  }
};

struct HashValue {
  std::size_t operator()(const Value& value) const {
    return std::hash<const Node*>{}(&Node::of(value)) + Node::position_of(value);
  }
};

template <class T>
using ValueMap = std::unordered_map<Value, T, HashValue, SameValue>;
using ValueSet = std::unordered_set<Value, HashValue, SameValue>;

}  // namespace kiln::engine
