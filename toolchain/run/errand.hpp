// The caller's side of kiln-run.
#pragma once

#include <optional>
#include <variant>

#include "base/channel.hpp"
#include "base/process.hpp"
#include "schema/errand_generated.h"
#include "toolchain/order/order.hpp"
#include "toolchain/run/outcome.hpp"

namespace kiln::toolchain {

/// Makes `child` a kiln-run, and gives the socket to it. It ends when that is closed.
Fd start_runner(std::optional<Child>& child);

/// `memo` may be null.
void send_errand(Channel& runner, const schema::ErrandT& errand, const Fd* memo);

/// Blocks. It gives an order only if the errand had terms.
std::variant<Finished, Order> receive_reply(Channel& runner);

}  // namespace kiln::toolchain
