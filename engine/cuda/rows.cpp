// RowMaps. A team of 1 to 256 threads takes a row. Each pass computes its elements from the
// operands again, since a GPU has arithmetic to spare, and the row is still in its cache.
#include <algorithm>
#include <bit>
#include <set>

#include "engine/codegen/row_plan.hpp"
#include "engine/codegen/scalar_source.hpp"
#include "engine/cuda/backend.hpp"

namespace kiln::engine::cuda {
namespace {

using Index = std::int64_t;

// The walks are over the operands that are not uniform, and then the results. Threads past the last
// row take no elements, but must still join the others to combine totals.
constexpr const char* row_text = R"(
// Gives every thread of a team the same total.
template <class T, class Combine>
INLINE T team_total(T total, u32 workers, u64* shared, Combine combine) {
#pragma unroll 1
  for (u32 distance = 1; distance < workers && distance < 32; distance *= 2) {
    const T other = T(__shfl_xor_sync(~0u, +total, distance));
    total = threadIdx.x & distance ? combine(other, total) : combine(total, other);
  }
  if (workers <= 32) return total;
  T* const partial = (T*)shared;
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = total;
  __syncthreads();
  const u32 first = (threadIdx.x & -workers) / 32;
  total = partial[first];
#pragma unroll 1
  for (u32 warp = 1; warp < workers / 32; ++warp) total = combine(total, partial[first + warp]);
  __syncthreads();
  return total;
}

constexpr int arrays = $arrays, width = $width;

extern "C" __global__ void __launch_bounds__(block_size)
$entry(WALK(arrays) rows, WALK(arrays) walk, u64 log_workers$parameters) {
  __shared__ u64 shared[block_size / 32];
  const u32 workers = 1 << u32(log_workers), worker = threadIdx.x & (workers - 1);
  const u64 row = THREAD_NUMBER >> u32(log_workers);
  const u64 packs = row < rows.count ? walk.count : 0;
  i64 start[arrays] = {};
  if (row < rows.count) advance<1>(rows, row, start);$body
  if (worker == 0 && row < rows.count) {$totals
  }
}
)";

constexpr const char* row_pass_text = R"(
#pragma unroll 1
  for (u64 pack = worker; pack < packs; pack += workers) {
    i64 at[arrays];
#pragma unroll
    for (int n = 0; n < arrays; ++n) at[n] = start[n];
    const int count = advance<width>(walk, pack, at);$loads
#pragma unroll
    for (int i = 0; i < width; ++i) {$element
    }$stores
  })";

class RowKernelWriter {
 public:
  RowKernelWriter(const RowPlan& plan, const std::vector<bool>& is_uniform)
      : plan_(plan), program_(plan.program) {
    for (Register each = 0; each < is_uniform.size(); ++each) add_operand(each, is_uniform[each]);
    first_result_ = arrays_;
    for (const Register result : program_.results) {
      const auto names = add_array(result);
      parts_["parameters"] += filled_in(",\n    $type* p$n", names);
      if (plan.is_per_row[result])
        parts_["totals"] += filled_in("\n    p$n[start[$n]] = $v;", names);
    }
    for (const RowPlan::Pass& pass : plan.passes) add_pass(pass);
  }

  Source finish() {
    const std::string symbol = "kiln_rows_" + program_.name();
    parts_.insert({{"entry", symbol + "_ID"},
                   {"arrays", std::to_string(arrays_)},
                   {"width", std::to_string(width_)}});
    return {"rows " + signature(program_), symbol,
            op_definitions(program_, "INLINE") + filled_in(row_text, parts_), width_};
  }

 private:
  using Register = Program::Register;
  using Names = std::map<std::string, std::string>;

  /// For a register, and the array of the walks that holds it.
  [[nodiscard]] Names names_for(Register which, int array) const {
    return {{"v", variable(which)},
            {"type", storage_type(program_.dtype(which))},
            {"n", std::to_string(array)}};
  }

  Names add_array(Register which) {
    if (!plan_.is_per_row[which]) width_ = std::min(width_, pack_width(program_.dtype(which)));
    return names_for(which, arrays_++);
  }

  void define_for_row(Register which, const std::string& value) {
    parts_["body"] += "\n  " + definition(program_, which, value);
  }

  void add_operand(Register which, bool is_uniform) {
    operand_arrays_.push_back(arrays_);
    const Names names = is_uniform ? names_for(which, 0) : add_array(which);
    parts_["parameters"] +=
        filled_in(is_uniform ? ",\n    Single<$type> single_$v" : ",\n    const $type* p$n", names);
    if (!plan_.is_per_row[which]) return;
    define_for_row(which, filled_in(is_uniform ? "read(single_$v)" : "p$n[start[$n]]", names));
  }

  void define_for_element(Register which, Names& loop, std::set<Register>& defined) const {
    if (plan_.is_per_row[which] || !defined.insert(which).second) return;
    std::string value;
    if (which < program_.parameters.size()) {
      const Names names = names_for(which, operand_arrays_[which]);
      loop["loads"] += filled_in(
          "\n    const auto x$n = load<width>(p$n + at[$n], walk.steps[$n], count);", names);
      value = filled_in("x$n.at[i]", names);
    } else {
      for (const Register operand : plan_.instruction(which).operands)
        define_for_element(operand, loop, defined);
      value = computation(program_, which);
    }
    loop["element"] += "\n      " + definition(program_, which, value);
  }

  void add_pass(const RowPlan::Pass& pass) {
    for (const Register each : pass.ahead) define_for_row(each, computation(program_, each));
    if (!pass.has_elements()) return;
    Names loop;
    std::set<Register> defined;
    std::vector<std::string> totals;
    for (const Register fold : pass.folds) {
      const Program::Instruction& instruction = plan_.instruction(fold);
      define_for_element(instruction.operands[1], loop, defined);
      Names names = names_for(fold, 0);
      names.insert({{"identity", variable(instruction.operands[0])},
                    {"term", variable(instruction.operands[1])},
                    {"combine", function_name(program_, instruction)}});
      parts_["body"] += filled_in("\n  $type own_$v = $identity;", names);
      loop["element"] +=
          filled_in("\n      if (i < count) own_$v = $combine(own_$v, $term);", names);
      totals.push_back(
          filled_in("team_total(own_$v, workers, shared, []($type a, $type b) -> $type { return "
                    "$combine(a, b); })",
                    names));
    }
    for (const std::size_t result : pass.results) {
      define_for_element(program_.results[result], loop, defined);
      const Names names =
          names_for(program_.results[result], first_result_ + static_cast<int>(result));
      loop["loads"] += filled_in("\n    Pack<$type, width> y$n;", names);
      loop["element"] += filled_in("\n      y$n.at[i] = $v;", names);
      loop["stores"] += filled_in("\n    store(p$n + at[$n], walk.steps[$n], count, y$n);", names);
    }
    parts_["body"] += filled_in(row_pass_text, loop);
    for (std::size_t each = 0; each < totals.size(); ++each)
      define_for_row(pass.folds[each], totals[each]);
  }

  const RowPlan& plan_;
  const Program& program_;
  Names parts_;
  std::vector<int> operand_arrays_;
  int arrays_ = 0;
  int first_result_ = 0;
  int width_ = 4;
};

}  // namespace

GpuBackend::Prepared GpuBackend::prepare(const RowMap& rows, const Node& node,
                                         KernelBatch& kernels) {
  const std::vector<bool> is_uniform = uniform_operands(node);
  const Kernel& compiled = kernel(RowKernelWriter(RowPlan(node), is_uniform).finish(), kernels);
  return step_of(
      [this, &rows, &node, &compiled, is_uniform](TensorSpan operands, Tensors& results) {
        const Shape shape = result_shape(node, operands), kept = shape_of_rows(rows, shape);
        add_row_results(node, shape, results);
        if (element_count(kept) == 0) return;
        Tensors arrays = arrays_among(operands, is_uniform);
        arrays.insert(arrays.end(), results.begin(), results.end());
        Shape along(shape.size(), 1);
        for (const int axis : rows.axes) along[axis] = shape[axis];
        const Walk walk{collapse(along, arrays), compiled.width};

        // A warp reads adjacent packs. A wider team is worth its barriers only for a long row.
        constexpr Index packs_per_worker = 4;
        const Index wanted =
            std::max(std::min<Index>(walk.count(), warp_size), walk.count() / packs_per_worker);
        const auto workers = std::bit_ceil(std::uint64_t(std::min<Index>(wanted, block_size)));
        Launch it(compiled);
        it.add(Walk{collapse(kept, arrays)});
        it.add(walk);
        it.add(std::countr_zero(workers));
        it.add_operands(operands, is_uniform, arrays);
        for (const Tensor& result : results) it.add(result);
        it.run(element_count(kept) * Index(workers));
      });
}

}  // namespace kiln::engine::cuda
