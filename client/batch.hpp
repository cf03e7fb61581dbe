// Sees a set of compiler commands through: from the cache where a trace holds, under a lease where
// none does, and locally when there is no daemon. Kiln's own trouble never fails a command.
#pragma once

#include <functional>
#include <span>

#include "client/completion.hpp"
#include "client/pool.hpp"

namespace kiln::client {

/// Thrown when `cancel` becomes readable.
struct Cancelled : std::exception {};

/// Calls `deliver` once for each command, by its index, as each completes. The commands share
/// one environment.
void run_batch(Pool& pool, std::span<const toolchain::Command> commands,
               const std::function<void(size_t, Completion)>& deliver, int cancel = -1);

}  // namespace kiln::client
