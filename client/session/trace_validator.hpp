// Decides whether offered traces hold, checking each distinct one once.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "toolchain/cmdline/environment.hpp"
#include "toolchain/trace/trace_checker.hpp"

namespace kiln::client {

class TraceValidator {
 public:
  TraceValidator(toolchain::StatCache& stat_cache, const toolchain::Environment& environment)
      : checker_(stat_cache, environment) {}

  /// Nothing if the encoded trace holds, and otherwise why not. Remembers it if `may_recur`.
  std::optional<toolchain::Difference> difference(std::string_view trace,
                                                  std::span<const std::string> paths,
                                                  toolchain::StatusTable& statuses, bool may_recur);

  /// Whether it has been idle so long that its view of the file system must not be used.
  [[nodiscard]] bool is_old() const;

  /// Looks at the file system again, so that the next batch can use this validator. That pays only
  /// if it has checked a single trace, as is usual. Otherwise it gives false, and must be dropped.
  bool revalidate(const toolchain::Environment& environment);

 private:
  using Clock = std::chrono::steady_clock;

  toolchain::TraceChecker checker_;
  std::vector<std::string> holding_;  ///< Traces that hold whatever the placeholders mean.
  size_t checks_ = 0;
  Clock::time_point last_used_ = Clock::now();
};

}  // namespace kiln::client
