// From a caller's job to an order, which has none of the caller's own paths unless the key does.
//
// Nothing here has to be right for a result to be. The sandbox traces its run, and the caller
// checks that trace like any other. An input that was missed costs a build that the caller runs
// after all.
#pragma once

#include <stdexcept>

#include "schema/protocol_generated.h"
#include "toolchain/order/order.hpp"
#include "toolchain/run/traced_run.hpp"

namespace kiln::toolchain {

/// The message is a reason to count, from the list in docs/administration.md.
struct Unshareable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Two callers whose compilers would read the same things make the same bytes.
Order make_order(const schema::JobT& job, const schema::TermsT& terms,
                 const Surroundings& surroundings);

}  // namespace kiln::toolchain
