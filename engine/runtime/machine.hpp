#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/graph.hpp"
#include "engine/runtime/device.hpp"

namespace kiln::engine {

/// The virtual machine: runs a graph on a device.
///
/// Each value has a slot, and each node that computes is a task from slots to slots. Tasks run on
/// demand, starting from the outputs, and a slot is emptied when its last reader has run. All that
/// changes during a call is in its own Call, so calls may overlap.
class Machine {
 public:
  /// Fetches all the kernels through `client`, and does not need it afterwards.
  Machine(Graph graph, std::unique_ptr<Device> device, const Client& client);

  [[nodiscard]] std::vector<Tensor> run(std::span<const Tensor> arguments) const;

 private:
  class Call;

  /// An index into slots_. The arguments come first.
  using SlotIndex = std::size_t;

  struct Slot {
    std::optional<Tensor> tensor{};
    /// How often it will still be read, by tasks and as an output.
    std::size_t readers = 0;
    /// The index of the task that fills it, unless it is full from the start.
    std::size_t task = 0;
  };

  struct Task {
    std::unique_ptr<Step> step;
    std::vector<SlotIndex> operands;
    /// Its results go to consecutive slots.
    SlotIndex first_result;
  };

  Graph graph_;
  std::unique_ptr<Device> device_;
  std::vector<Task> tasks_;
  /// As they are when a call starts.
  std::vector<Slot> slots_;
  std::vector<SlotIndex> outputs_;
};

}  // namespace kiln::engine
