// Runs a compiler's process tree under a tracer, to its end.
#pragma once

#include <functional>
#include <optional>

#include "toolchain/runner/outcome.hpp"
#include "toolchain/trace/system_calls.hpp"

namespace kiln::toolchain {

struct Supervision {
  const schema::JobT& job;
  int input;                  ///< The compiler's standard input.
  int cancel;                 ///< The run is abandoned when this can be read.
  uint64_t memory_limit = 0;  ///< If set, caps a sandbox's other processes together.
  int output = -1;            ///< If set, standard output goes there and is not captured.
  Observer observer{};        ///< If there is none, the run is not traced.
  std::vector<int> watched_descriptors{};
  /// If set, the compiler has this process's descriptors, process group and signal handling, and
  /// the job's streams. A process that outlives it is then left to run: this is called with the
  /// outcome so far, perhaps on another thread, and `observer` is not called again.
  std::function<void(const ProcessOutcome&)> on_process_left{};
};

/// Nothing if the run was abandoned, or `on_process_left` was called. It forks, adopts orphans and
/// reaps every child, so it is for kiln-run alone.
std::optional<ProcessOutcome> supervise(const Launch& launch, const Supervision& options);

}  // namespace kiln::toolchain
