#include "engine/cpu/device.hpp"

#include <algorithm>
#include <optional>

#include "engine/cpu/buffer_pool.hpp"
#include "engine/cpu/map_loop.hpp"
#include "engine/cpu/map_source.hpp"
#include "engine/cpu/thread_pool.hpp"
#include "engine/graph/shapes.hpp"

namespace kiln::engine::cpu {
namespace {

/// Waking a thread pays once it gets this many loads, instructions and stores to do.
constexpr std::int64_t operations_per_thread = 1 << 18;

class MapStep final : public Step {
 public:
  MapStep(const Map& map, const Node& node, KernelBatch& kernels, BufferPool& buffers, int threads)
      : program_(map.program),
        node_(node),
        buffers_(buffers),
        threads_(threads),
        ticket_(kernels.add(map_request(map, node))) {
    for (const Value& operand : node.operands())
      is_uniform_.push_back(type_of(operand).is_uniform());
    is_uniform_.insert(is_uniform_.end(), node.types().size(), false);
  }

  void load(KernelBatch& kernels) override {
    module_ = kernels.module(ticket_);
    kernel_ = module_->function<MapKernel>(map_symbol(program_));
  }

  [[nodiscard]] std::vector<Tensor> run(std::span<const Tensor> operands) const override {
    const Shape shape = map_shape(node_, operands);
    std::vector<Tensor> tensors;
    tensors.reserve(is_uniform_.size());
    tensors.assign(operands.begin(), operands.end());
    for (const Type& type : node_.types()) tensors.push_back(buffers_.allocate(type.dtype, shape));

    run_map(kernel_, tensors, is_uniform_, threads_for(tensors.back().size()));
    tensors.erase(tensors.begin(), tensors.begin() + std::ssize(operands));
    return tensors;
  }

 private:
  [[nodiscard]] int threads_for(std::int64_t elements) const {
    const auto per_element =
        static_cast<std::int64_t>(program_.register_count() + program_.results.size());
    const std::int64_t worthwhile = elements * per_element / operations_per_thread;
    return static_cast<int>(std::clamp<std::int64_t>(worthwhile, 1, threads_));
  }

  const Program& program_;
  const Node& node_;
  BufferPool& buffers_;
  int threads_;
  KernelBatch::Ticket ticket_;
  std::vector<bool> is_uniform_;
  std::optional<Module> module_;
  MapKernel* kernel_ = nullptr;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  std::unique_ptr<Step> prepare(const Map& map, const Node& node, KernelBatch& kernels) override {
    return std::make_unique<MapStep>(map, node, kernels, *buffers_, threads_);
  }

  void finish_call() override { buffers_->age(); }

 private:
  int threads_;
  std::shared_ptr<BufferPool> buffers_ = std::make_shared<BufferPool>();
};

}  // namespace

std::unique_ptr<Device> make_device(int threads) {
  return std::make_unique<CpuDevice>(thread_count(threads));
}

}  // namespace kiln::engine::cpu
