#include "engine/cpu/compiled_steps.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include <kiln/control.hpp>

#include "engine/cpu/map_loop.hpp"
#include "engine/cpu/reduce_loop.hpp"
#include "engine/cpu/thread_pool.hpp"
#include "engine/tensor/storage.hpp"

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

/// For each operand, whether it is a single element by type. Then `more` entries that are not.
std::vector<bool> uniformity(const Node& node, std::size_t more) {
  std::vector<bool> is_uniform;
  for (const Value& operand : node.operands()) is_uniform.push_back(type_of(operand).is_uniform());
  is_uniform.resize(is_uniform.size() + more, false);
  return is_uniform;
}

int threads_to_run(const Program& program, const Shape& shape, int threads) {
  const auto per_element =
      static_cast<std::int64_t>(program.register_count() + program.results.size());
  return threads_for(element_count(shape) * per_element, threads);
}

/// A Map of single elements, such as an extent or a condition. The table's reference evaluations
/// take less time than the call around them, and spare the function a compile.
class ScalarStep final : public Step {
 public:
  ScalarStep(const Map& map, const Workplace& place) : program_(map.program), place_(place) {}

  void run(TensorSpan operands, Tensors& results) const override {
    std::vector<Number> registers;
    registers.reserve(program_.register_count());
    for (const Tensor& operand : operands) registers.push_back(number_in(operand));
    program_.execute(registers);
    for (const Program::Register result : program_.results) {
      const Type& type = place_.node.type(results.size());
      results.push_back(place_.device.allocate(type.dtype, Shape(type.axes.size(), 1)));
      store(registers[result], results.back().data(), type.dtype);
    }
  }

 private:
  const Program& program_;
  Workplace place_;
};

class MapStep final : public Step {
 public:
  MapStep(const Map& map, const Workplace& place, KernelBatch& kernels)
      : program_(map.program),
        place_(place),
        is_uniform_(uniformity(place.node, place.node.result_count())),
        kernel_(kernels, program_, is_uniform_) {}

  void load(KernelBatch& kernels) override { kernel_.load(kernels); }

  void run(TensorSpan operands, Tensors& results) const override {
    const Shape shape = broadcast_shape(place_.node, operands);
    for (const Inferred& result : place_.node.inferred()) {
      const auto spare = std::ranges::find_if(operands, [&](const Tensor& operand) {
        return operand.dtype() == result.type.dtype && Storage::is_disposable(operand) &&
               operand.shape() == shape;
      });
      results.push_back(spare != operands.end() ? *spare
                                                : place_.device.allocate(result.type.dtype, shape));
    }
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
        is_uniform_(uniformity(place.node, 0)),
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
        place_.device.allocate(identity_.dtype(), result_shape(place_.node, operands)));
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
      tensors.push_back(place_.device.dense(array));
    }
    tensors.push_back(place_.device.writable(Tensor(dtype, {}), shape));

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
  if (place.node.type().is_uniform()) return std::make_unique<ScalarStep>(map, place);
  return std::make_unique<MapStep>(map, place, kernels);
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
