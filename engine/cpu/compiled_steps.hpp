// The steps whose kernels come from the daemon.
#pragma once

#include <memory>

#include "engine/runtime/backend.hpp"

namespace kiln::engine::cpu {

/// What a step is built from. It keeps a copy.
struct Workplace {
  const Node& node;
  Backend& backend;
  int threads;
};

std::unique_ptr<Step> map_step(const Map& map, const Workplace& place, KernelBatch& kernels);
std::unique_ptr<Step> reduce_step(const Reduce& reduce, const Workplace& place,
                                  KernelBatch& kernels);
std::unique_ptr<Step> custom_step(const Custom& custom, const Workplace& place,
                                  KernelBatch& kernels);

}  // namespace kiln::engine::cpu
