#pragma once

#include <span>
#include <vector>

#include "engine/graph/graph.hpp"

namespace kiln::engine {

/// Computes a graph's outputs, one element at a time, with the table's reference evaluations.
///
/// This defines what a graph means, before and after rewriting, and generated code is judged
/// against it. It is written to be plainly right, so it uses no compiler, threads or loop
/// optimisations.
std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> arguments);

}  // namespace kiln::engine
