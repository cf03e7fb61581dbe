#pragma once

#include "engine/graph/graph.hpp"

namespace kiln::engine {

/// The graph that a device runs: it computes the same outputs, each into memory of its own.
Graph optimized(const Graph& graph);

}  // namespace kiln::engine
