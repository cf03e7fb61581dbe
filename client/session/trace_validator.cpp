#include "client/session/trace_validator.hpp"

#include <algorithm>

#include "schema/codec.hpp"

namespace kiln::client {

std::optional<toolchain::Difference> TraceValidator::difference(std::string_view trace,
                                                                std::span<const std::string> paths,
                                                                toolchain::StatusTable& statuses,
                                                                bool may_recur) {
  if (std::ranges::find(holding_, trace) != holding_.end()) return std::nullopt;
  ++checks_;
  auto difference =
      checker_.difference(schema::view<schema::Trace>(trace, "trace"), paths, &statuses);
  if (!checker_.used_placeholders() && !difference && may_recur) holding_.emplace_back(trace);
  last_used_ = Clock::now();
  return difference;
}

bool TraceValidator::is_old() const {
  return Clock::now() - last_used_ > std::chrono::milliseconds(20);
}

bool TraceValidator::revalidate(const toolchain::Environment& environment) {
  if (checks_ != 1 || holding_.size() != 1 || environment.text() != checker_.environment().text())
    return false;
  if (!checker_.revalidate()) {
    checks_ = 0;
    toolchain::StatusTable none;
    std::ignore = difference(std::exchange(holding_, {}).front(), {}, none, true);
  }
  last_used_ = Clock::now();
  return true;
}

}  // namespace kiln::client
