#include "engine/cpu/compiled_steps.hpp"

#include <functional>
#include <optional>
#include <utility>

#include <kiln/control.hpp>

#include "engine/cpu/map_loop.hpp"
#include "engine/cpu/reduce_loop.hpp"
#include "engine/cpu/thread_pool.hpp"

namespace kiln::engine::cpu {
namespace {

/// A function that is asked for when the step is made, and can be called once it is loaded.
template <class Signature>
class Kernel {
 public:
  Kernel(KernelBatch& kernels, Request request, std::string symbol)
      : ticket_(kernels.add(std::move(request))), symbol_(std::move(symbol)) {}

  Kernel(KernelBatch& kernels, const Program& program, const std::vector<bool>& is_uniform)
      : Kernel(kernels, map_request(program, is_uniform), map_symbol(program)) {}

  void load(KernelBatch& kernels) {
    module_ = kernels.module(ticket_);
    function_ = module_->function<Signature>(symbol_);
  }

  [[nodiscard]] Signature* get() const { return function_; }

 private:
  KernelBatch::Ticket ticket_;
  std::string symbol_;
  std::optional<Module> module_;
  Signature* function_ = nullptr;
};

int threads_to_run(const Program& program, const Shape& shape, int threads) {
  const auto per_element =
      static_cast<std::int64_t>(program.register_count() + program.results.size());
  return threads_for(element_count(shape) * per_element, threads);
}

class MapStep final : public Step {
 public:
  MapStep(const Map& map, const Workplace& place, KernelBatch& kernels)
      : program_(map.program),
        place_(place),
        is_uniform_(uniform_operands(place.node)),
        kernel_(kernels, program_, is_uniform_) {
    is_uniform_.resize(is_uniform_.size() + place.node.result_count(), false);
  }

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }

  void run(TensorSpan operands, Tensors& results) const override {
    const Shape shape = broadcast_shape(place_.node, operands);
    place_.backend.add_map_results(place_.node, operands, shape, results);
    Tensors tensors;
    tensors.reserve(is_uniform_.size());
    tensors.assign(operands.begin(), operands.end());
    tensors.insert(tensors.end(), results.begin(), results.end());
    run_map(kernel_.get(), tensors, is_uniform_, threads_to_run(program_, shape, place_.threads));
  }

 private:
  const Program& program_;
  Workplace place_;
  std::vector<bool> is_uniform_;
  Kernel<MapKernel> kernel_;
};

/// A Reduce's program, less a last conversion, which folding does by itself.
Program terms_of(Program program) {
  if (program.instructions.empty()) return program;
  const Program::Instruction& last = program.instructions.back();
  if (last.op->rule().gives == TypeRule::Gives::requested) {
    program.results = last.operands;
    program.instructions.pop_back();
  }
  return program;
}

class ReduceStep final : public Step {
 public:
  ReduceStep(const Reduce& reduce, const Workplace& place, KernelBatch& kernels)
      : terms_(terms_of(reduce.map.program)),
        term_type_(terms_.dtype(terms_.results.front())),
        place_(place),
        is_uniform_(uniform_operands(place.node)),
        identity_(tensor_of(reduce.identity(), place.node.type().dtype)),
        folds_(kernels.add(fold_request(*reduce.combine, term_type_, identity_.dtype()))) {
    if (!terms_.instructions.empty()) map_.emplace(kernels, terms_, is_uniform_);
  }

  void load(KernelBatch& kernels) override {
    if (map_) map_->load(kernels);
    module_ = kernels.module(folds_);
    kernels_ = {map_ ? map_->get() : nullptr,
                term_type_,
                module_->function<FoldKernel>(fold_rows_symbol),
                module_->function<FoldKernel>(fold_columns_symbol),
                module_->function<FoldKernel>(merge_symbol),
                &identity_};
  }

  void run(TensorSpan operands, Tensors& results) const override {
    const Shape shape = broadcast_shape(place_.node, operands);
    results.push_back(
        place_.backend.allocate(identity_.dtype(), result_shape(place_.node, operands)));
    run_reduce(kernels_, operands, is_uniform_, shape, results.front(),
               threads_to_run(terms_, shape, place_.threads));
  }

 private:
  Program terms_;
  DType term_type_;
  Workplace place_;
  std::vector<bool> is_uniform_;
  Tensor identity_;
  KernelBatch::Ticket folds_;
  std::optional<Kernel<MapKernel>> map_;
  std::optional<Module> module_;
  ReduceKernels kernels_{};
};

Request custom_request(const CustomOp& op) {
  std::vector<std::string> flags{"-O2"};
  flags.insert(flags.end(), op.flags.begin(), op.flags.end());
  return {.signature = op.name,
          .source = op.source,
          .flags = std::move(flags),
          .language = Language::cpp,
          .arch = "native"};
}

class CustomStep final : public Step {
 public:
  CustomStep(const Custom& custom, const Workplace& place, KernelBatch& kernels)
      : place_(place), kernel_(kernels, custom_request(*custom.op), custom.op->name) {}

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }

  void run(TensorSpan operands, Tensors& results) const override {
    const DType dtype = place_.node.type().dtype;
    const Shape shape = result_shape(place_.node, operands);
    Tensors tensors;
    for (const Tensor& array : operands.subspan(shape.size())) {
      tensors.push_back(place_.backend.dense(array));
    }
    tensors.push_back(place_.backend.writable(Tensor(dtype, {}), shape));

    std::vector<void*> data;
    std::vector<const std::int64_t*> shapes;
    for (const Tensor& tensor : tensors) {
      data.push_back(tensor.data());
      shapes.push_back(tensor.shape().data());
    }
    if (const int status = kernel_.get()(data.data(), shapes.data()); status != 0) {
      throw Error("the kernel returned " + std::to_string(status));
    }
    results.push_back(tensors.back());
  }

 private:
  Workplace place_;
  Kernel<int(void* const*, const std::int64_t* const*)> kernel_;
};

}  // namespace

std::unique_ptr<Step> map_step(const Map& map, const Workplace& place, KernelBatch& kernels) {
  if (!place.node.type().is_uniform()) return std::make_unique<MapStep>(map, place, kernels);
  return step_of(std::bind_front(interpret_scalars, std::cref(place.node)));
}

std::unique_ptr<Step> reduce_step(const Reduce& reduce, const Workplace& place,
                                  KernelBatch& kernels) {
  return std::make_unique<ReduceStep>(reduce, place, kernels);
}

std::unique_ptr<Step> custom_step(const Custom& custom, const Workplace& place,
                                  KernelBatch& kernels) {
  return std::make_unique<CustomStep>(custom, place, kernels);
}

}  // namespace kiln::engine::cpu
