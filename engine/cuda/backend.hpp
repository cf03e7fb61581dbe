// The backend for a GPU, real or emulated.
//
// A call queues kernels on the GPU's stream and moves on. It waits only for an element that steers
// the machine, and once, near its end, if the GPU has checked any indices.
#pragma once

#include <map>
#include <unordered_set>

#include <kiln/function.hpp>

#include "engine/cuda/launch.hpp"
#include "engine/runtime/backend.hpp"

namespace kiln::engine::cuda {

/// A kernel from map_source() or reduce_source().
struct MapKernel {
  const Kernel& kernel;
  std::vector<bool> is_uniform;
};

class GpuBackend final : public Backend {
 public:
  using Prepared = std::unique_ptr<Step>;

  /// For `options.device`. If that is not a GPU, the backend can only request kernels, for `arch`.
  GpuBackend(const Graph& graph, const CompileOptions& options, std::string arch, KernelBatch&);

  Prepared prepare(const Map&, const Node&, KernelBatch&) override;
  Prepared prepare(const Place&, const Node&, KernelBatch&) override;
  Prepared prepare(const Custom&, const Node&, KernelBatch&) override;
  // In reduce.cpp.
  Prepared prepare(const Reduce&, const Node&, KernelBatch&) override;
  // In rows.cpp.
  Prepared prepare(const RowMap&, const Node&, KernelBatch&) override;
  // In indexing.cpp.
  Prepared prepare(const Sort&, const Node&, KernelBatch&) override;
  Prepared prepare(const RunningSum&, const Node&, KernelBatch&) override;
  Prepared prepare(const Iota&, const Node&, KernelBatch&) override;
  Prepared prepare(const Gather&, const Node&, KernelBatch&) override;
  Prepared prepare(const Scatter&, const Node&, KernelBatch&) override;
  Prepared prepare(const SpMM&, const Node&, KernelBatch&) override;
  // In products.cpp.
  Prepared prepare(const MatMul&, const Node&, KernelBatch&) override;
  // In convolution.cpp.
  Prepared prepare(const Conv&, const Node&, KernelBatch&) override;
  void load(KernelBatch& kernels) override;

  std::unique_lock<std::mutex> start_call() override;
  void finish_checks() override;
  void finish_call() override;
  void copy(const Tensor& target, const Tensor& source) override;
  Tensor resident(const Tensor& tensor) override;

  // For use by the backend's steps.

  [[nodiscard]] const Gpu& gpu() const { return *device().gpu(); }

  /// Asks for a kernel, which lives as long as the backend.
  const Kernel& kernel(const Source& source, KernelBatch& kernels);
  MapKernel map_kernel(const Program& program, std::vector<bool> is_uniform, KernelBatch& kernels);
  /// The operands that are not uniform, on the GPU.
  Tensors arrays_among(TensorSpan operands, const std::vector<bool>& is_uniform);
  /// The results may have any strides, but no two of their elements may coincide.
  void run(const MapKernel& map, TensorSpan operands, TensorSpan results);
  /// The kernel that add_to() needs.
  MapKernel sum_kernel(DType dtype, KernelBatch& kernels);
  /// Adds `values`, broadcast, to the elements of `target`, which may coincide.
  void add_to(const Tensor& target, const Tensor& values, const MapKernel& sum);

  /// Has the indices of a Gather or a Scatter checked, or the structure of an SpMM. Returns a flag
  /// that the step's kernel must raise if they are bad, while it goes on safely. Where the kernel
  /// could not go on safely (`must_check_on_host`), or where checking needs no wait for the GPU,
  /// the host checks now, and throws Error.
  Tensor index_flag(const Node& node, TensorSpan operands, bool must_check_on_host);

 private:
  /// What the host needs to check a node's indices again, and to word the error.
  struct Check {
    const Node* node;
    Tensors operands;
  };

  const Kernel& add(Request request, const std::string& symbol, const Kernel& kernel,
                    KernelBatch& kernels);
  [[nodiscard]] bool is_on_host(Value value) const;

  std::string arch_;
  std::string compiler_;
  bool checks_at_once_;
  int depth_;
  /// By id in the batch and symbol.
  std::map<std::pair<KernelBatch::Id, std::string>, Kernel> kernels_;
  /// The kernel that copies arrays, for each dtype that copied_as() gives.
  std::map<DType, MapKernel> copies_;
  /// The Maps that are sure to run on the host.
  std::unordered_set<const Node*> host_maps_;

  /// Serializes calls, as the stream does their kernels. The members below belong to the current
  /// call.
  std::mutex calls_;
  std::optional<Tensor> flag_;
  std::vector<Check> checks_;
};

}  // namespace kiln::engine::cuda
