// The steps that are the same on every device.
#pragma once

#include <memory>

#include "engine/runtime/machine.hpp"

namespace kiln::engine {

/// A step for any node but a leaf or an If.
std::unique_ptr<Step> prepare_step(const Node& node, const Setup& setup);

}  // namespace kiln::engine
