// Putting a Scan together, for scan() and for its gradient.
#pragma once

#include "engine/graph/node.hpp"

namespace kiln::engine {

/// Operands of a Scan, each with the body's input that stands for it.
struct Bindings {
  Values outside{};
  Values inside{};

  void bind(const Value& operand, const Value& input) {
    outside.push_back(operand);
    inside.push_back(input);
  }
};

struct Loop {
  Value steps;
  Value position;
  bool reverse;
  Bindings sequences{};
  Bindings states{};
  Bindings invariants{};
  Values next_states{};
  Values outputs{};

  /// Binds a sequence, and returns the input that is its slice.
  Value add_sequence(const Value& sequence);
  /// Binds a first state, and returns the input that is the state.
  Value add_state(const Value& initial);

  /// Makes an invariant of each value that the step reads and that does not depend on it.
  ///
  /// What the step itself made for one branch of an If stays inside, since it may never be needed.
  /// So do its scalar constants, stretched or not, which rewrites look for. An older constant is
  /// an invariant like any other, since a gradient may be asked for it.
  void capture_invariants();

  /// The last states and then the stacked outputs.
  ///
  /// The node has further results: the history of each state, as the steps found it. The gradient
  /// reads those, and if nothing does, a rewrite removes them.
  [[nodiscard]] Values close() const;
};

/// The positions in the scans whose bodies this thread is describing, outermost first.
const Values& open_positions();

}  // namespace kiln::engine
