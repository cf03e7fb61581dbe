#include "engine/cuda/backend.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include <kiln/control.hpp>

#include "engine/codegen/combinable_source.hpp"
#include "engine/codegen/scalar_source.hpp"
#include "engine/cpu/transfer.hpp"
#include "engine/tensor/storage.hpp"

namespace kiln::engine::cuda {
namespace {

using Index = std::int64_t;

/// Graphs of up to this rank share their kernels.
constexpr int usual_depth = 8;

/// What a graph and its scans need, whichever way a call goes.
struct Requirements {
  explicit Requirements(const Graph& graph) { add(graph); }

  void add(const Graph& graph) {
    for (const Value& output : graph.outputs()) copied.insert(copied_as(output.dtype()));
    for (const Node* node : graph.nodes()) {
      for (const Value& result : node->results()) depth = std::max(depth, result.rank());
      if (const auto* scan = node->as<Scan>()) add(*scan->body);
      if (node->as<Reshape>() || node->as<Place>() || node->as<Scatter>() || node->as<MatMul>() ||
          node->as<Conv>() || node->as<Sort>() || node->as<RunningSum>() || node->as<SpMM>() ||
          node->as<Custom>()) {
        copied.insert(copied_as(node->type().dtype));
      }
      if (!node->as<SpMM>() && !node->as<Custom>()) continue;
      for (const Value& operand : node->operands()) copied.insert(copied_as(operand.dtype()));
    }
  }

  int depth = usual_depth;
  std::set<DType> copied;
};

bool is_host(const Tensor& tensor) { return !tensor.device().gpu(); }

void check_on_host(const Node& node, TensorSpan operands) {
  if (node.as<SpMM>() != nullptr) {
    sparsity_of(node, operands);
  } else {
    selected_offsets(node, operands, operands[0]);
  }
}

/// Whether check_on_host() reads an operand's elements, and not only its shape.
bool is_index(const Node& node, std::size_t operand) {
  return node.as<SpMM>() != nullptr ? operand < 2 || operand == 4 : operand >= first_index(node);
}

/// Of some loops over an array, those that must run serially so that the others reach no element
/// twice. They have their extent in the result, and the others have 1. Long loops are kept parallel
/// first.
Shape serial_loops(const Shape& extents, const Strides& strides) {
  std::vector<std::size_t> by_extent(extents.size());
  std::iota(by_extent.begin(), by_extent.end(), 0);
  std::ranges::sort(by_extent, std::greater(),
                    [&](std::size_t it) { return std::pair(extents[it], it); });

  Shape serial = extents;
  std::multimap<Index, Index> parallel;  // From stride to extent.
  for (const std::size_t loop : by_extent) {
    const auto added = parallel.emplace(std::abs(strides[loop]), extents[loop]);
    Index reach = 0;
    bool is_apart = true;
    for (const auto& [stride, extent] : parallel) {
      is_apart &= stride > reach;
      reach += stride * (extent - 1);
    }
    if (is_apart) {
      serial[loop] = 1;
    } else {
      parallel.erase(added);
    }
  }
  return serial;
}

/// Where an array is transposed, a warp that runs along the last loop uses a part of each sector of
/// memory that it reads. This has each block take a tile, in which a warp uses whole sectors.
Iteration in_tiles(Iteration loops, int depth) {
  constexpr Index columns = 16, least_rows = 8, most_rows = 64;
  const Index last = std::ssize(loops.extents) - 1;
  if (last + 2 >= depth || loops.extents[last] % columns != 0) return loops;
  for (Index loop = 0; loop < last; ++loop) {
    const auto is_transposed = [&](const Strides& it) { return it[loop] == 1 && it[last] > 1; };
    const Index rows = std::gcd(loops.extents[loop], most_rows);
    if (rows < least_rows || std::ranges::none_of(loops.strides, is_transposed)) continue;
    loops.extents.insert(loops.extents.end(), {rows, columns});
    loops.extents[loop] /= rows;
    loops.extents[last] /= columns;
    for (Strides& strides : loops.strides) {
      strides.insert(strides.end(), {strides[loop], strides[last]});
      strides[loop] *= rows;
      strides[last] *= columns;
    }
    break;
  }
  return loops;
}

/// Calls `write` with parts of `target` and of `source`, broadcast. Windows may overlap, but within
/// a part no two elements of the target coincide.
void for_each_layer(const Tensor& target, const Tensor& source, const auto& write) {
  if (target.size() == 0) return;
  const auto [extents, strides] = collapse(target.shape(), std::array{target, source});
  const Shape serial = serial_loops(extents, strides[0]);
  Shape layer = extents;
  std::ranges::transform(layer, serial, layer.begin(), std::divides());
  const std::vector<Index> to = offsets_of(serial, strides[0]),
                           from = offsets_of(serial, strides[1]);
  for (std::size_t each = 0; each < to.size(); ++each) {
    write(Storage::view(target, {layer, strides[0], to[each]}),
          Storage::view(source, {layer, strides[1], from[each]}));
  }
}

}  // namespace

GpuBackend::GpuBackend(const Graph& graph, const CompileOptions& options, std::string arch,
                       KernelBatch& kernels)
    : Backend(options.device),
      arch_(std::move(arch)),
      compiler_(options.cuda_compiler.empty() ? "nvrtc" : options.cuda_compiler),
      checks_at_once_(options.check) {
  const Requirements requirements(graph);
  depth_ = requirements.depth;
  for (const DType dtype : requirements.copied) {
    copies_.emplace(dtype, map_kernel({{dtype}, {}, {0}}, {false}, kernels));
  }
}

const Kernel& GpuBackend::add(Request request, const std::string& symbol, const Kernel& kernel,
                              KernelBatch& kernels) {
  request.language = Language::cuda;
  request.compiler = compiler_;
  request.arch = arch_;
  if (device().gpu()) request = gpu().target(std::move(request));
  const KernelBatch::Id id = kernels.add(std::move(request));
  return kernels_.try_emplace({id, symbol}, kernel).first->second;
}

const Kernel& GpuBackend::kernel(const Source& source, KernelBatch& kernels) {
  // With no contraction into multiply-adds, arithmetic gives the CPU's bits. A warning would have
  // each kernel of a combined run built again by itself.
  std::vector<std::string> flags{"--std=c++17", "--fmad=false", "-w"};
  if (compiler_ == "nvrtc") flags.emplace_back("--minimal");
  auto [suffix, text] = CombinableSource(prelude(depth_) + source.text);
  return add({.signature = source.signature, .source = std::move(text), .flags = std::move(flags)},
             source.symbol + suffix, {depth_, source.width, true}, kernels);
}

MapKernel GpuBackend::map_kernel(const Program& program, std::vector<bool> is_uniform,
                                 KernelBatch& kernels) {
  const Kernel& compiled = kernel(map_source(program, is_uniform), kernels);
  return {compiled, std::move(is_uniform)};
}

void GpuBackend::load(KernelBatch& kernels) {
  // Kernels that were built together have the same cubin, which is loaded once.
  std::map<std::string_view, GpuKernel> by_cubin;
  for (auto& [name, each] : kernels_) {
    const auto& [id, symbol] = name;
    const Result& result = kernels.result(id);
    if (!each.may_share_module) {
      each.loaded = gpu().load(result, symbol);
      continue;
    }
    const std::string_view cubin(reinterpret_cast<const char*>(result.bytes().data()),
                                 result.bytes().size());
    const auto found = by_cubin.find(cubin);
    each.loaded =
        found != by_cubin.end() ? found->second.sibling(symbol) : gpu().load(result, symbol);
    by_cubin.emplace(cubin, each.loaded.value());
  }
}

Tensor GpuBackend::resident(const Tensor& tensor) {
  if (tensor.device() == device()) return tensor;
  if (!is_host(tensor)) return resident(tensor.to(Device::cpu()));
  const MemorySpan span = memory_span(tensor);
  if (span.count > tensor.size()) {
    const Tensor packed(tensor.dtype(), tensor.shape());
    cpu::transfer(packed, tensor, false, 1);
    return resident(packed);
  }
  // A transposed or broadcast tensor is uploaded in its own layout, without packing.
  const Index size = size_of(tensor.dtype());
  const Tensor all = allocate(tensor.dtype(), {span.count});
  gpu().upload(all.address(), static_cast<std::byte*>(tensor.data()) + span.first * size,
               span.count * size);
  return Storage::view(all, {tensor.shape(), tensor.strides(), -span.first});
}

void GpuBackend::copy(const Tensor& target, const Tensor& source) {
  if (is_host(source) && target.size() == 1) {
    gpu().upload(target.address(), source.data(), size_of(source.dtype()));
  } else {
    run(copies_.at(copied_as(target.dtype())), {&source, 1}, {&target, 1});
  }
}

Tensors GpuBackend::arrays_among(TensorSpan operands, const std::vector<bool>& is_uniform) {
  Tensors arrays;
  for (std::size_t each = 0; each < operands.size(); ++each) {
    if (!is_uniform[each]) arrays.push_back(resident(operands[each]));
  }
  return arrays;
}

void GpuBackend::run(const MapKernel& map, TensorSpan operands, TensorSpan results) {
  if (results.front().size() == 0) return;
  Tensors arrays = arrays_among(operands, map.is_uniform);
  arrays.insert(arrays.end(), results.begin(), results.end());
  const Walk walk{in_tiles(collapse(results.front().shape(), arrays), depth_), map.kernel.width};

  Launch it(map.kernel);
  it.add(walk);
  it.add_operands(operands, map.is_uniform, arrays);
  for (const Tensor& result : results) it.add(result);
  it.run(walk.count());
}

MapKernel GpuBackend::sum_kernel(DType dtype, KernelBatch& kernels) {
  return map_kernel(binary_program(scalar_op("add"), dtype), {false, false}, kernels);
}

void GpuBackend::add_to(const Tensor& target, const Tensor& values, const MapKernel& sum) {
  for_each_layer(target, values, [&](const Tensor& layer, const Tensor& terms) {
    run(sum, std::array{layer, terms}, {&layer, 1});
  });
}

bool GpuBackend::is_on_host(Value value) const {
  while (made_by<View>(value) != nullptr || made_by<Reshape>(value) != nullptr) {
    value = Value(operands_of(value).front());
  }
  const bool is_constant = made_by<Constant>(value) != nullptr && type_of(value).is_uniform();
  return is_constant || made_by<Dim>(value) != nullptr || host_maps_.contains(&Node::of(value));
}

GpuBackend::Prepared GpuBackend::prepare(const Map& map, const Node& node, KernelBatch& kernels) {
  const bool is_scalar = node.type().is_uniform();
  if (is_scalar && std::ranges::all_of(node.operands(), [&](auto& it) { return is_on_host(it); })) {
    host_maps_.insert(&node);
    return step_of(std::bind_front(interpret_scalars, std::cref(node)));
  }
  return step_of(
      [this, &node, is_scalar, compiled = map_kernel(map.program, uniform_operands(node), kernels)](
          TensorSpan operands, Tensors& results) {
        if (is_scalar && std::ranges::all_of(operands, is_host)) {
          return interpret_scalars(node, operands, results);
        }
        add_map_results(node, operands, broadcast_shape(node, operands), results);
        run(compiled, operands, results);
      });
}

GpuBackend::Prepared GpuBackend::prepare(const Place& place, const Node& node,
                                         KernelBatch& kernels) {
  std::optional<MapKernel> sum;
  if (place.adds) sum.emplace(sum_kernel(node.type().dtype, kernels));
  return simple_step([this, &place, &node, sum](TensorSpan operands) {
    Tensor result = writable(operands[0], result_shape(node, operands));
    const Layout layout = view_layout(place.ops, result, operands.subspan(2));
    const Tensor part = Storage::view(result, layout), values = resident(operands[1]);
    if (sum) {
      add_to(part, values, *sum);
    } else {
      for_each_layer(part, values, std::bind_front(&GpuBackend::copy, this));
    }
    return result;
  });
}

GpuBackend::Prepared GpuBackend::prepare(const Custom& custom, const Node& node,
                                         KernelBatch& kernels) {
  const CustomOp& op = *custom.op;
  if (op.cuda_source.empty()) {
    throw Error("compile: the custom op '" + printable(op.name) +
                "' has no cuda_source, and so cannot run on a GPU");
  }
  const Kernel& compiled =
      add({.signature = op.name, .source = op.cuda_source, .flags = op.cuda_flags}, op.name,
          {depth_, 1, false}, kernels);
  return simple_step([this, &node, &compiled](TensorSpan operands) {
    const Shape shape = result_shape(node, operands);
    Tensors arrays;
    for (const Tensor& array : operands.subspan(shape.size()))
      arrays.push_back(resident(dense(array)));
    arrays.push_back(writable(Tensor(node.type().dtype, {}), shape));

    // One table holds the address of each array, then that of each shape, and then the shapes.
    const auto count = std::ssize(arrays);
    std::vector<Index> words(2 * count);
    for (const Tensor& array : arrays)
      words.insert(words.end(), array.shape().begin(), array.shape().end());
    const Tensor table = allocate(i64, {std::ssize(words)});
    const auto address = [&](Index word) {
      return reinterpret_cast<Index>(table.address()) + 8 * word;
    };
    for (Index each = 0, next = 2 * count; each < count; next += arrays[each++].rank()) {
      words[each] = reinterpret_cast<Index>(arrays[each].address());
      words[count + each] = address(next);
    }
    gpu().upload(table.address(), words.data(), 8 * words.size());
    launch(compiled, arrays.back().size(), address(0), address(count));
    return arrays.back();
  });
}

Tensor GpuBackend::index_flag(const Node& node, TensorSpan operands, bool must_check_on_host) {
  Tensors kept;
  bool is_all_on_host = true;
  for (const Tensor& operand : operands) {
    // A handle to any other operand would keep it from being overwritten or freed.
    static Index nothing = 0;
    const bool is_kept = is_index(node, kept.size());
    kept.push_back(is_kept ? operand
                           : Tensor::wrap(operand.dtype(), &nothing, operand.shape(),
                                          Strides(operand.rank(), 0)));
    is_all_on_host &= is_host(kept.back());
  }
  if (must_check_on_host || is_all_on_host || checks_at_once_) check_on_host(node, operands);
  if (!flag_) flag_ = resident(Tensor(u32, {}));
  if (!is_all_on_host) checks_.push_back({&node, std::move(kept)});
  return *flag_;
}

std::unique_lock<std::mutex> GpuBackend::start_call() {
  std::unique_lock lock(calls_);
  // The last call ended before it had looked at the flag.
  if (!std::exchange(checks_, {}).empty()) flag_.reset();
  return lock;
}

void GpuBackend::finish_checks() {
  if (checks_.empty()) return;
  const bool is_raised = flag_->item<std::uint32_t>() != 0;
  const std::vector<Check> checks = std::exchange(checks_, {});
  if (!is_raised) return;
  flag_.reset();
  for (const auto& [node, operands] : checks) {
    try {
      check_on_host(*node, operands);
    } catch (const Error& error) {
      rethrow_for(*node, operands, error);
    }
  }
  throw Error("call: an index was outside its axis, and its memory has been changed since");
}

void GpuBackend::finish_call() {
  checks_.clear();  // Only in-place updates have checks left, and those passed earlier.
  Backend::finish_call();
}

}  // namespace kiln::engine::cuda
