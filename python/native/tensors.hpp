// Arrays as tensors and tensors as arrays, with no copy either way.
#pragma once

#include <nanobind/ndarray.h>

#include <vector>

#include <kiln/tensor.hpp>

#include "python/native/binding.hpp"

namespace kiln::python {

/// Tensors over the memory of Python's arrays, which are valid while this lives.
///
/// The tensors do not own the arrays. If they did, dropping one would take the GIL in the middle of
/// a call, and `fork` holds the GIL while it waits for calls.
class Borrowed {
 public:
  /// Takes a Tensor, or an array of the host's that has DLPack or the buffer protocol.
  Tensor add(nb::handle array);

 private:
  std::vector<nb::ndarray<nb::ro>> arrays_;
};

/// A NumPy array that shares the tensor's elements and keeps them alive, or on a GPU the Tensor.
nb::any array_of(const Tensor& tensor);

}  // namespace kiln::python
