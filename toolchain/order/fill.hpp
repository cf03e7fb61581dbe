// Runs an order, as the first process of a sandbox.
#pragma once

#include <string_view>

#include "toolchain/order/order.hpp"
#include "toolchain/run/traced_run.hpp"

namespace kiln::toolchain {

/// The order may say anything: it makes files wherever it says, and runs whatever it names.
Finished fill_order(std::string_view encoded, const Fd& pack, const SandboxLimits& limits,
                    Memo& memo, int cancel);

}  // namespace kiln::toolchain
