// Turning values into something that can be called.
#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <kiln/client.hpp>
#include <kiln/export.h>
#include <kiln/tensor.hpp>
#include <kiln/value.hpp>

namespace kiln {

struct CompileOptions {
  /// Where kernels come from. The default is a client with the default settings.
  std::optional<Client> client{};
  /// The most threads that one call uses, the caller's included. Zero means `KILN_THREADS` if that
  /// is set, and otherwise the number of CPUs that this thread may run on. Results do not depend on
  /// it.
  int threads = 0;
};

class Function;

/// The function from `inputs`, which were made by input(), to `outputs`. All its kernels are
/// fetched now, in one batch. Throws Error if an output needs an input that is not listed, or if a
/// kernel cannot be built.
[[nodiscard]] KILN_EXPORT Function compile(const std::vector<Value>& inputs,
                                           const std::vector<Value>& outputs,
                                           const CompileOptions& options = {});

/// A compiled computation. Copies share it. Any number of threads may call it at once, it keeps
/// working in both processes after `fork`, and it no longer needs the daemon.
class KILN_EXPORT Function {
 public:
  /// Takes a tensor for each input, of exactly its dtype and rank, with any extents and strides.
  /// Returns a dense, row-major tensor for each output, which shares memory with no other. Once a
  /// result is dropped, later calls reuse its memory. Throws Error if the arguments do not fit.
  std::vector<Tensor> operator()(std::span<const Tensor> arguments) const;

  std::vector<Tensor> operator()(const std::same_as<Tensor> auto&... arguments) const {
    return (*this)(std::array<Tensor, sizeof...(arguments)>{arguments...});
  }

 private:
  friend Function compile(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                          const CompileOptions& options);
  struct State;
  explicit Function(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

}  // namespace kiln
