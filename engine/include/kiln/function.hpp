// Turning values into something that can be called, and seeing what that does.
#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kiln/client.hpp>
#include <kiln/device.hpp>
#include <kiln/export.h>
#include <kiln/tensor.hpp>
#include <kiln/value.hpp>

namespace kiln {

/// What a parameter becomes when a call ends. It must have the parameter's dtype and shape.
struct Update {
  Parameter parameter;
  Value value;
};

struct CompileOptions {
  /// Outputs and updates all see the parameters as they were before the call.
  std::vector<Update> updates{};
  /// Where kernels come from. The default is a client with the default settings.
  std::optional<Client> client{};
  /// The most threads that one call uses, the caller's included. Zero means `KILN_THREADS` if that
  /// is set, and otherwise the number of CPUs that this thread may run on, within its CPU quota.
  /// Results do not depend on it.
  int threads = 0;
  /// Whether to simplify and fuse the graph. If not, it runs op by op, as it was written.
  bool rewrite = true;
  /// Whether to compare each kernel's results with the reference interpreter's, and fail the call
  /// if they differ. It is hundreds of times slower. A GpuFault then names the node at fault.
  bool check = false;
  /// Whether to count and time each node, for Function::profile. On a GPU it waits for each, so a
  /// GpuFault names the node here too.
  bool profile = false;
  /// Where the function runs, and where its results are.
  Device device{};
  /// What builds a GPU's kernels: "nvrtc", or the name or path of an nvcc.
  std::string cuda_compiler = "nvrtc";
};

struct CallOptions {
  /// The positions of the outputs to compute, in the order to return them. None means all.
  std::vector<int> outputs{};
  /// Whether parameters are updated and random arrays move on.
  bool update = true;
  /// Once this is true, the call throws Cancelled before its next node, unless it has begun to
  /// change the parameters. Another thread may set it, and so may a signal handler.
  const std::atomic<bool>* interrupt = nullptr;
};

/// What a node of the compiled graph has cost, over all calls since the last reset.
struct NodeProfile {
  std::string name;
  /// What made it: "matmul at model.cpp:12".
  std::string source;
  std::int64_t runs;
  /// A scan's time includes that of its body, whose nodes are listed too.
  double seconds;
};

enum class GraphFormat : std::uint8_t { text, graphviz };

class Function;

/// The function from `inputs`, which were made by input(), to `outputs`. All its kernels are
/// fetched now, in one batch. Throws Error if an output needs an input that is not listed, or if a
/// kernel cannot be built.
[[nodiscard]] KILN_EXPORT Function compile(const std::vector<Value>& inputs,
                                           const std::vector<Value>& outputs,
                                           const CompileOptions& options = {});

/// What compile() would ask for on a GPU of architecture `arch`, such as "sm_90". It needs no GPU,
/// so any machine can fill a cache with Client::compile_all. `options.device` is ignored.
[[nodiscard]] KILN_EXPORT std::vector<Request> cuda_requests(const std::vector<Value>& inputs,
                                                             const std::vector<Value>& outputs,
                                                             const std::string& arch,
                                                             const CompileOptions& options = {});

/// A compiled computation. Copies share it, and it no longer needs the daemon.
///
/// Any number of threads may call it at once, but a call that updates a parameter waits for the
/// others that use it. `fork` waits for running calls, and a function on the CPU works in both
/// processes.
class KILN_EXPORT Function {
 public:
  /// Takes a tensor for each input, of exactly its dtype and rank, and with its fixed extents.
  /// Returns a dense, row-major tensor for each output, which shares memory with no other. Once a
  /// result is dropped, later calls reuse its memory.
  ///
  /// Arguments may be on any device, and are copied if they are not on the function's. Parameters
  /// move there, and stay. On a GPU the call may return while its kernels are still queued.
  ///
  /// If it throws Error, other than a GpuFault, no parameter has changed. The message names the
  /// node that failed, the line that made it, and its operands' types and shapes.
  std::vector<Tensor> operator()(std::span<const Tensor> arguments,
                                 const CallOptions& options = {}) const;

  std::vector<Tensor> operator()(const std::same_as<Tensor> auto&... arguments) const {
    return (*this)(std::array<Tensor, sizeof...(arguments)>{arguments...});
  }

  /// Each node that does any work. Throws Error unless CompileOptions::profile was set.
  [[nodiscard]] std::vector<NodeProfile> profile() const;
  /// Sets the profile's counts and times to zero, as after the first calls.
  void reset_profile() const;

  /// Every parameter that it reads or updates, for save_parameters and load_parameters. That takes
  /// in an optimiser's state and the keys of random arrays. Where several have one name, the second
  /// that was made is "name#2", and so on.
  [[nodiscard]] const NamedParameters& parameters() const;

  /// The graph that runs, after rewriting. The updates follow the outputs.
  [[nodiscard]] std::string describe(GraphFormat format = GraphFormat::text) const;

 private:
  friend Function compile(const std::vector<Value>& inputs, const std::vector<Value>& outputs,
                          const CompileOptions& options);
  struct State;
  explicit Function(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// The graph that computes `values`, as it was written.
[[nodiscard]] KILN_EXPORT std::string describe(const std::vector<Value>& values,
                                               GraphFormat format = GraphFormat::text);

}  // namespace kiln
