// The seam between the machine, which decides what runs when, and the hardware that runs it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/graph/node.hpp"
#include "engine/runtime/kernel_batch.hpp"

namespace kiln::engine {

/// One node, made ready to run on one device. The node and the device outlive it.
class Step {
 public:
  virtual ~Step() = default;

  /// Picks up its kernels. Called once, when the batch has been fetched.
  virtual void load(KernelBatch& kernels) = 0;

  /// A new tensor for each of the node's results. Thread-safe.
  [[nodiscard]] virtual std::vector<Tensor> run(std::span<const Tensor> operands) const = 0;
};

/// Generates and launches code for each primitive that computes, and owns one function's memory.
class Device {
 public:
  virtual ~Device() = default;

  /// Adds the kernels that the node needs to the batch.
  virtual std::unique_ptr<Step> prepare(const Map& map, const Node& node, KernelBatch& kernels) = 0;

  /// Called when a call has run its last step. Thread-safe.
  virtual void finish_call() = 0;
};

}  // namespace kiln::engine
