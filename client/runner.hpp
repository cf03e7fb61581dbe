// One job in a kiln-run process.
#pragma once

#include <optional>

#include "base/process.hpp"
#include "client/link.hpp"
#include "toolchain/run/outcome.hpp"

namespace kiln::client {

/// Destroying it ends the compiler, if that still runs.
class Runner {
 public:
  /// Throws if kiln-run cannot be started. `memo` may be null.
  Runner(const schema::JobT& job, const Fd* memo);

  /// Becomes readable when there is something to collect.
  [[nodiscard]] const Fd& socket() const { return link_.socket(); }
  /// Throws if kiln-run ended with no outcome.
  toolchain::Finished collect();

 private:
  std::optional<Child> child_;  // Waited for only after the link has closed.
  Link link_;
};

}  // namespace kiln::client
