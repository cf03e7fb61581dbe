// The whole pipeline: values, to a graph, to a rewritten graph, to a machine on a device.
#include <utility>

#include <kiln/function.hpp>

#include "engine/cpu/device.hpp"
#include "engine/rewrite/pipeline.hpp"
#include "engine/runtime/machine.hpp"

namespace kiln {

struct Function::State : engine::Machine {
  using Machine::Machine;
};

Function compile(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                 const CompileOptions& options) {
  engine::Graph graph = engine::optimized({inputs, outputs});
  auto device = engine::cpu::make_device(options.threads);
  const Client client = options.client ? *options.client : Client();
  return Function(
      std::make_shared<const Function::State>(std::move(graph), std::move(device), client));
}

Function::Function(std::shared_ptr<const State> state) : state_(std::move(state)) {}

std::vector<Tensor> Function::operator()(std::span<const Tensor> arguments) const {
  return state_->run(arguments);
}

}  // namespace kiln
