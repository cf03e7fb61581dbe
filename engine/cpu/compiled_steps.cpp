#include "engine/cpu/compiled_steps.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include <kiln/control.hpp>

#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/map_loop.hpp"
#include "engine/cpu/reduce_loop.hpp"
#include "engine/cpu/row_loop.hpp"
#include "engine/cpu/thread_pool.hpp"
#include "engine/ops/elementwise.hpp"

namespace kiln::engine::cpu {
namespace {

/// About how many loads, instructions and stores a program takes for each element.
std::int64_t operations_of(const Program& program) {
  constexpr std::int64_t per_math_function = 16;
  const auto is_inexact_op = [&](const auto& each) { return !is_exact(program, each); };
  return static_cast<std::int64_t>(program.register_count() + program.results.size()) +
         per_math_function * std::ranges::count_if(program.instructions, is_inexact_op);
}

class RowStep final : public Step {
 public:
  RowStep(const StepContext& context, KernelBatch& kernels)
      : context_(context),
        source_(RowPlan(context.node)),
        kernel_(kernels, source_.kernel, source_.symbol),
        operations_(operations_of(context.node.as<RowMap>()->map.program)) {}

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }

  void run(TensorSpan operands, Tensors& results) const override {
    const RowMap& rows = *context_.node.as<RowMap>();
    const Shape shape = result_shape(context_.node, operands);
    context_.backend.add_row_results(context_.node, shape, results);
    Tensors tensors(operands.begin(), operands.end());
    tensors.insert(tensors.end(), results.begin(), results.end());
    run_rows(kernel_.get(), source_, tensors, shape, rows.axes, context_.backend,
             threads_for(element_count(shape) * operations_, context_.threads));
  }

 private:
  StepContext context_;
  RowSource source_;
  Kernel<RowKernel> kernel_;
  std::int64_t operations_;
};

/// A Reduce's program without its final conversion, which the fold kernel does itself.
Program terms_of(Program program) {
  if (program.instructions.empty()) return program;
  const Program::Instruction& last = program.instructions.back();
  if (last.op == &conversion(program.dtype(last.operands.front()), last.dtype)) {
    program.results = last.operands;
    program.instructions.pop_back();
  }
  return program;
}

class ReduceStep final : public Step {
 public:
  ReduceStep(const Reduce& reduce, const StepContext& context, KernelBatch& kernels)
      : terms_(terms_of(reduce.map.program)),
        term_type_(terms_.dtype(terms_.results.front())),
        context_(context),
        is_uniform_(uniform_operands(context.node)),
        identity_(tensor_of(reduce.identity(), context.node.type().dtype)),
        operations_(operations_of(terms_)),
        fold_rows_(kernels, fold_source(*reduce.combine, term_type_, identity_.dtype()),
                   fold_rows_symbol),
        fold_columns_(fold_rows_.beside(fold_columns_symbol)),
        merge_(fold_rows_.beside(merge_symbol)) {
    if (!terms_.instructions.empty()) {
      map_.emplace(kernels, map_source(terms_, is_uniform_), map_symbol(terms_));
    }
  }

  void load(KernelBatch& kernels) override {
    if (map_) map_->load(kernels);
    for (Kernel<FoldKernel>* kernel : {&fold_rows_, &fold_columns_, &merge_}) kernel->load(kernels);
    kernels_ = {map_ ? map_->get() : nullptr, term_type_,   fold_rows_.get(),
                fold_columns_.get(),          merge_.get(), &identity_};
  }

  void run(TensorSpan operands, Tensors& results) const override {
    const Shape shape = broadcast_shape(context_.node, operands);
    results.push_back(
        context_.backend.allocate(identity_.dtype(), result_shape(context_.node, operands)));
    run_reduce(kernels_, operands, is_uniform_, shape, results.front(),
               threads_for(element_count(shape) * operations_, context_.threads));
  }

 private:
  Program terms_;
  DType term_type_;
  StepContext context_;
  std::vector<bool> is_uniform_;
  Tensor identity_;
  std::int64_t operations_;
  Kernel<FoldKernel> fold_rows_;
  Kernel<FoldKernel> fold_columns_;
  Kernel<FoldKernel> merge_;
  std::optional<Kernel<MapKernel>> map_;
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
  CustomStep(const Custom& custom, const StepContext& context, KernelBatch& kernels)
      : context_(context), kernel_(kernels, custom_request(*custom.op), custom.op->name) {}

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }

  void run(TensorSpan operands, Tensors& results) const override {
    const DType dtype = context_.node.type().dtype;
    const Shape shape = result_shape(context_.node, operands);
    Tensors tensors;
    for (const Tensor& array : operands.subspan(shape.size())) {
      tensors.push_back(context_.backend.dense(array));
    }
    tensors.push_back(context_.backend.writable(Tensor(dtype, {}), shape));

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
  StepContext context_;
  Kernel<int(void* const*, const std::int64_t* const*)> kernel_;
};

}  // namespace

MapStep::MapStep(const Map& map, const StepContext& context, KernelBatch& kernels)
    : context_(context),
      operations_(operations_of(map.program)),
      is_uniform_(uniform_operands(context.node)),
      kernel_(kernels, map_source(map.program, is_uniform_), map_symbol(map.program)) {
  is_uniform_.resize(is_uniform_.size() + context.node.result_count(), false);
}

void MapStep::run(TensorSpan operands, Tensors& results) const {
  const Shape shape = broadcast_shape(context_.node, operands);
  context_.backend.add_map_results(context_.node, operands, shape, results);
  Tensors tensors;
  tensors.reserve(is_uniform_.size());
  tensors.assign(operands.begin(), operands.end());
  tensors.insert(tensors.end(), results.begin(), results.end());
  run_map(kernel_.get(), tensors, is_uniform_,
          threads_for(element_count(shape) * operations_, context_.threads));
}

std::unique_ptr<Step> map_step(const Map& map, const StepContext& context, KernelBatch& kernels) {
  if (!context.node.type().is_uniform()) return std::make_unique<MapStep>(map, context, kernels);
  return step_of(std::bind_front(interpret_scalars, std::cref(context.node)));
}

std::unique_ptr<Step> reduce_step(const Reduce& reduce, const StepContext& context,
                                  KernelBatch& kernels) {
  return std::make_unique<ReduceStep>(reduce, context, kernels);
}

std::unique_ptr<Step> row_step(const StepContext& context, KernelBatch& kernels) {
  return std::make_unique<RowStep>(context, kernels);
}

std::unique_ptr<Step> custom_step(const Custom& custom, const StepContext& context,
                                  KernelBatch& kernels) {
  return std::make_unique<CustomStep>(custom, context, kernels);
}

}  // namespace kiln::engine::cpu
