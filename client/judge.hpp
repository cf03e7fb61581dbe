// Decides whether offered traces hold, checking each distinct one once.
#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "schema/codec.hpp"
#include "toolchain/trace/checker.hpp"

namespace kiln::client {

class Judge {
 public:
  Judge(toolchain::Memo& memo, std::string_view search_path) : checker_(memo, search_path) {}

  /// Nothing if the encoded trace holds, and otherwise why not.
  std::optional<std::string> difference(std::string_view trace,
                                        std::span<const std::string> paths) {
    if (std::ranges::find(holding_, trace) != holding_.end()) return std::nullopt;
    auto difference = checker_.difference(schema::view<schema::Trace>(trace, "trace"), paths);
    if (!checker_.used_places() && !difference) holding_.emplace_back(trace);
    last_used_ = Clock::now();
    return difference;
  }

  /// After a pause, what it has seen of the file system is no longer the present.
  [[nodiscard]] bool is_old() const {
    return Clock::now() - last_used_ > std::chrono::milliseconds(20);
  }

 private:
  using Clock = std::chrono::steady_clock;

  toolchain::Checker checker_;
  std::vector<std::string> holding_;  ///< Traces that hold whatever the places are.
  Clock::time_point last_used_ = Clock::now();
};

}  // namespace kiln::client
