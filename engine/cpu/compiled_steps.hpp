// The CPU steps whose kernels are made from scalar programs, or are the user's own.
#pragma once

#include <memory>

#include "engine/cpu/kernel.hpp"
#include "engine/cpu/map_source.hpp"

namespace kiln::engine::cpu {

class MapStep final : public Step {
 public:
  MapStep(const Map& map, const StepContext& context, KernelBatch& kernels);

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }
  void run(TensorSpan operands, Tensors& results) const override;

  [[nodiscard]] MapKernel* kernel() const { return kernel_.get(); }
  /// For each operand, and then for each result.
  [[nodiscard]] const std::vector<bool>& is_uniform() const { return is_uniform_; }

 private:
  StepContext context_;
  std::int64_t operations_;
  std::vector<bool> is_uniform_;
  Kernel<MapKernel> kernel_;
};

std::unique_ptr<Step> map_step(const Map& map, const StepContext& context, KernelBatch& kernels);
std::unique_ptr<Step> reduce_step(const Reduce& reduce, const StepContext& context,
                                  KernelBatch& kernels);
std::unique_ptr<Step> row_step(const StepContext& context, KernelBatch& kernels);
std::unique_ptr<Step> custom_step(const Custom& custom, const StepContext& context,
                                  KernelBatch& kernels);

}  // namespace kiln::engine::cpu
