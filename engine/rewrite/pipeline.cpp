#include "engine/rewrite/pipeline.hpp"

#include <utility>

#include "engine/graph/elementwise.hpp"
#include "engine/rewrite/fusion.hpp"
#include "engine/rewrite/rewrite.hpp"

namespace kiln::engine {
namespace {

/// Copies each output that would otherwise be an argument, a constant or an earlier output.
Graph with_separate_outputs(const Graph& graph) {
  std::vector<Value> outputs = graph.outputs();
  ValueSet seen;
  for (Value& output : outputs) {
    const bool is_computed = !Node::of(output).operands().empty();
    if (!is_computed || !seen.insert(output).second) output = copied(output);
  }
  return {graph.inputs(), std::move(outputs)};
}

}  // namespace

Graph optimized(const Graph& graph) {
  return rewritten(with_separate_outputs(graph), {"fuse_maps", fuse_maps});
}

}  // namespace kiln::engine
