// The host's side of the kernels in source.hpp.
#pragma once

#include <optional>
#include <vector>

#include <kiln/cuda.hpp>

#include "engine/cuda/source.hpp"
#include "engine/graph/shapes.hpp"
#include "engine/runtime/iteration.hpp"

namespace kiln::engine::cuda {

/// One of a function's kernels. It is loaded when the function's batch has been fetched.
struct Kernel {
  /// How many loops its walks have room for.
  int depth;
  /// As Source::width.
  int width;
  /// Not so for a custom op's, which may have variables of its own.
  bool may_share_module;
  std::optional<GpuKernel> loaded{};
};

/// For any n from 0 to 2^63 - 1, n / divisor is the high word of 2 n times `factor`, shifted right
/// (Granlund and Montgomery, 1994).
struct Reciprocal {
  std::uint64_t factor;
  int shift;
};
Reciprocal reciprocal_of(std::int64_t divisor);

/// Nested loops, whose innermost is taken in packs of `width` iterations.
struct Walk {
  Iteration loops;
  int width = 1;

  /// The number of packs.
  [[nodiscard]] std::int64_t count() const;
};

/// One element, on the GPU or on the host.
struct Single {
  const Tensor& tensor;
};

/// Collects a kernel's arguments, in order, and launches it.
class Launch {
 public:
  explicit Launch(const Kernel& kernel) : kernel_(kernel) {}

  void add(std::int64_t number);
  /// Adds the address of a tensor, which must be on the GPU.
  void add(const Tensor& tensor);
  /// Adds the tensor's address, or null if there is no tensor.
  void add(const std::optional<Tensor>& tensor);
  void add(Single single);
  void add(const Walk& walk);
  /// A program's operands: a Single for each that is uniform, and otherwise the next of `arrays`.
  void add_operands(TensorSpan operands, const std::vector<bool>& is_uniform, TensorSpan arrays);

  /// Launches at least `threads` threads along x, and `rows` blocks along y. Does nothing if
  /// `threads` is 0.
  void run(std::int64_t threads, std::int64_t rows = 1) const;

 private:
  const Kernel& kernel_;
  std::vector<std::int64_t> words_;
  /// Where each argument ends.
  std::vector<std::size_t> ends_;
};

void launch(const Kernel& kernel, std::int64_t threads, const auto&... arguments) {
  Launch it(kernel);
  (it.add(arguments), ...);
  it.run(threads);
}

}  // namespace kiln::engine::cuda
