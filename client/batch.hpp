// Sees a set of compiler commands through: from the cache where a trace holds, under a lease where
// none does, and locally when there is no daemon. Kiln's own trouble never fails a command.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <kiln/client.hpp>

#include "client/pool.hpp"
#include "toolchain/plan.hpp"

namespace kiln::client {

struct OutputFile {
  std::string path;  ///< Where the command said to write it. Nothing has been written there.
  Fd bytes;          ///< Sealed.
  bool executable;
};

struct Completion {
  Origin origin = Origin::uncached;
  bool cut_short = false;  ///< By a signal, the time limit or a lack of resources.
  std::string reason{};    ///< What cut it short, or else why it is uncached.
  int status = 0;
  std::string out{};  ///< With the caller's paths.
  std::string err{};
  std::vector<OutputFile> outputs{};
};

/// Thrown when `cancel` becomes readable.
struct Cancelled : std::exception {};

/// Calls `deliver` once for each command, by its index, as each completes. The commands share
/// one environment.
void run_batch(Pool& pool, std::span<const toolchain::Command> commands,
               const std::function<void(size_t, Completion)>& deliver, int cancel = -1);

}  // namespace kiln::client
