#include "engine/runtime/machine.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/graph/shapes.hpp"

namespace kiln::engine {

class Machine::Call {
 public:
  Call(const Machine& machine, std::span<const Tensor> arguments)
      : tasks_(machine.tasks_), slots_(machine.slots_) {
    for (SlotIndex each = 0; each < arguments.size(); ++each) slots_[each].tensor = arguments[each];
  }

  /// Runs whatever the slot still needs, and reads it.
  Tensor demand(SlotIndex wanted) {
    const auto is_empty = [&](SlotIndex slot) { return !slots_[slot].tensor; };
    std::vector<const Task*> waiting;
    if (is_empty(wanted)) waiting.push_back(&filler_of(wanted));
    while (!waiting.empty()) {
      const Task& task = *waiting.back();
      const auto missing = std::ranges::find_if(task.operands, is_empty);
      if (missing != task.operands.end()) {
        waiting.push_back(&filler_of(*missing));
      } else {
        run(task);
        waiting.pop_back();
      }
    }
    return read(wanted);
  }

 private:
  [[nodiscard]] const Task& filler_of(SlotIndex slot) const { return tasks_[slots_[slot].task]; }

  Tensor read(SlotIndex index) {
    Slot& slot = slots_[index];
    return --slot.readers > 0 ? *slot.tensor : *std::exchange(slot.tensor, std::nullopt);
  }

  void run(const Task& task) {
    std::vector<Tensor> operands;
    operands.reserve(task.operands.size());
    for (const SlotIndex operand : task.operands) operands.push_back(read(operand));
    SlotIndex next = task.first_result;
    for (Tensor& result : task.step->run(operands)) slots_[next++].tensor = std::move(result);
  }

  const std::vector<Task>& tasks_;
  std::vector<Slot> slots_;
};

Machine::Machine(Graph graph, std::unique_ptr<Device> device, const Client& client)
    : graph_(std::move(graph)), device_(std::move(device)) {
  std::unordered_map<const Node*, SlotIndex> first_slot;
  const auto add_slots = [&](const Node& node, const Slot& initial) {
    first_slot[&node] = slots_.size();
    std::fill_n(std::back_inserter(slots_), node.types().size(), initial);
    return first_slot[&node];
  };
  const auto add_reader = [&](const std::vector<Value>& values) {
    std::vector<SlotIndex> read;
    for (const Value& value : values) {
      read.push_back(first_slot.at(&Node::of(value)) + Node::position_of(value));
      ++slots_[read.back()].readers;
    }
    return read;
  };

  KernelBatch kernels;
  for (const Value& input : graph_.inputs()) add_slots(Node::of(input), {});
  for (const Node* node : graph_.nodes()) {
    const auto add_constant = [&](const Constant& constant) {
      add_slots(*node, {constant.tensor});
    };
    const auto add_task = [&](const auto& primitive) {
      tasks_.push_back({device_->prepare(primitive, *node, kernels), add_reader(node->operands()),
                        add_slots(*node, {.task = tasks_.size()})});
    };
    std::visit(Overloaded{[](const Input&) {}, add_constant, add_task}, node->primitive());
  }
  outputs_ = add_reader(graph_.outputs());

  kernels.fetch(client);
  for (const Task& task : tasks_) task.step->load(kernels);
}

std::vector<Tensor> Machine::run(std::span<const Tensor> arguments) const {
  check_arguments(graph_, arguments);
  Call call(*this, arguments);
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const SlotIndex output : outputs_) results.push_back(call.demand(output));
  device_->finish_call();
  return results;
}

}  // namespace kiln::engine
