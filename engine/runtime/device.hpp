// The seam between the machine, which decides what runs when, and the hardware that runs it.
//
// The machine itself deals with the primitives that touch no elements: Dim, View, Reshape, If and
// Scan. It asks the device for memory and for copies, and for a Step for each of the others.
#pragma once

#include <memory>

#include "engine/graph/shapes.hpp"
#include "engine/runtime/kernel_batch.hpp"

namespace kiln::engine {

/// One node, made ready to run on one device. The node and the device outlive it.
class Step {
 public:
  virtual ~Step() = default;

  /// Picks up its kernels. Called once, when the batch has been fetched.
  virtual void load(KernelBatch&) {}

  /// Puts a tensor for each of the node's results in `results`, which is empty. Thread-safe.
  ///
  /// It may overwrite an operand that is disposable, but not before every check has passed. A Map
  /// must, and so must a Place or Scatter its array, and a MatMul its addend.
  virtual void run(TensorSpan operands, Tensors& results) const = 0;
};

/// Generates and launches code for each primitive that computes, and owns one function's memory.
class Device {
 public:
  virtual ~Device() = default;

  // Each adds the kernels that the node needs to the batch.
  virtual std::unique_ptr<Step> prepare(const Iota&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Map&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Reduce&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Place&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Gather&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Scatter&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const MatMul&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const SpMM&, const Node&, KernelBatch&) = 0;
  virtual std::unique_ptr<Step> prepare(const Custom&, const Node&, KernelBatch&) = 0;

  // All the rest are thread-safe.

  /// Dense, row-major, disposable and uninitialised.
  virtual Tensor allocate(DType dtype, Shape shape) = 0;
  /// Writes `source`, broadcast, over the elements of `target`.
  virtual void copy(const Tensor& target, const Tensor& source) = 0;
  /// Called when a call has run its last step.
  virtual void finish_call() = 0;

  /// `tensor`, broadcast to `shape`, in memory that the caller may overwrite: its own, if it is
  /// disposable and has that shape.
  Tensor writable(const Tensor& tensor, const Shape& shape);
  /// `tensor` if it is dense, and otherwise a copy that is.
  Tensor dense(const Tensor& tensor);
};

}  // namespace kiln::engine
