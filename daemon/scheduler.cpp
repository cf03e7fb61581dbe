#include "daemon/scheduler.hpp"

#include <algorithm>

namespace kiln::daemon {

void Scheduler::enqueue(JobId job, std::string compiler) { queued_[job] = std::move(compiler); }

std::optional<Scheduler::JobId> Scheduler::start_next() {
  if (queued_.empty() || running_.size() >= slots_) return std::nullopt;
  const JobId job = queued_.begin()->first;
  const uint64_t memory = estimate(queued_.begin()->second);
  if (!running_.empty() && reserved_ + memory > budget_) return std::nullopt;
  reserved_ += running_[job] = memory;
  queued_.erase(job);
  return job;
}

void Scheduler::remove(JobId job) {
  queued_.erase(job);
  if (auto node = running_.extract(job)) reserved_ -= node.mapped();
}

void Scheduler::observe(const std::string& compiler, uint64_t peak_memory) {
  constexpr size_t max_compilers = 1000;
  if (estimates_.size() >= max_compilers) estimates_.clear();
  uint64_t& known = estimates_[compiler];
  known = std::max(std::min(peak_memory, budget_), known - known / 8);
}

uint64_t Scheduler::estimate(const std::string& compiler) const {
  const auto known = estimates_.find(compiler);
  return known != estimates_.end() ? known->second : first_estimate;
}

}  // namespace kiln::daemon
