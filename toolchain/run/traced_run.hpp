// One job, from its stage to its outcome and trace. For kiln-run alone.
#pragma once

#include <optional>

#include "toolchain/trace/recorder.hpp"

namespace kiln::toolchain {

/// Thrown when whoever asked has gone.
struct Abandoned : std::exception {};

struct Surroundings {
  Memo& memo;
  int cancel;  ///< The run is abandoned when this can be read.
  /// Set in a sandbox, and only there.
  std::optional<uint64_t> memory_limit{};
};

Finished run_job(const schema::JobT& job, const Surroundings& surroundings);

struct Rehearsal {
  Recording recording;
  bool succeeded;
};

/// Runs a job only to learn what it looks at.
Rehearsal rehearse(const schema::JobT& job, const Surroundings& surroundings);

}  // namespace kiln::toolchain
