// The checks that have to wait for a call, because only then are extents known. The interpreter and
// the devices share them, so they refuse the same calls in the same words.
#pragma once

#include <span>

#include "engine/graph/graph.hpp"

namespace kiln::engine {

/// Throws Error unless there is one argument for each input, of its type.
void check_arguments(const Graph& graph, std::span<const Tensor> arguments);

/// The shape of a Map's results. Throws Error if the operands disagree along an axis.
Shape map_shape(const Node& node, std::span<const Tensor> operands);

}  // namespace kiln::engine
