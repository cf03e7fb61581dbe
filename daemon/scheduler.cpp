#include "daemon/scheduler.hpp"

#include <algorithm>
#include <tuple>

namespace kiln::daemon {

void Scheduler::enqueue(JobId job, Claimant claimant, std::string compiler) {
  auto [line, is_new] = lines_.try_emplace(claimant);
  if (is_new) line->second.turn = ++last_turn_;
  line->second.queued[job] = std::move(compiler);
  claimants_[job] = claimant;
}

std::optional<Scheduler::JobId> Scheduler::start_next(Time now) {
  const auto chosen = choose(now);
  if (chosen == lines_.end()) return std::nullopt;
  const uint64_t memory = estimate(*chosen);
  const JobId job = chosen->second.queued.begin()->first;
  chosen->second.queued.erase(job);
  occupy(job, chosen->first, {memory, now});
  return job;
}

Scheduler::Lines::iterator Scheduler::choose(Time now) {
  auto rank = [](Lines::iterator line) {
    return std::tuple(line->first.background, line->second.running.size(), line->second.turn);
  };
  auto next = lines_.end();
  auto overdue = lines_.end();
  for (auto at = lines_.begin(); at != lines_.end(); ++at) {
    auto& [claimant, line] = *at;
    if (line.queued.empty()) continue;
    if (next == lines_.end() || rank(at) < rank(next)) next = at;
    if (claimant.background || !line.running.empty()) continue;
    if (!line.starved_since) line.starved_since = now;
    if (now - *line.starved_since < capacity_.patience && !is_stuck(now)) continue;
    if (overdue == lines_.end() || rank(at) < rank(overdue)) overdue = at;
  }
  if (next != lines_.end() && running_ < capacity_.slots &&
      (running_ == 0 || reserved_ + estimate(*next) <= capacity_.memory)) {
    return next;
  }
  return running_ < 2 * capacity_.slots ? overdue : lines_.end();
}

bool Scheduler::is_stuck(Time now) const {
  uint64_t old = 0;
  for (const auto& [claimant, line] : lines_) {
    for (const auto& [job, slot] : line.running)
      old += now - slot.since >= capacity_.patience ? 1 : 0;
  }
  return old >= std::min(capacity_.slots, running_);
}

void Scheduler::occupy(JobId job, Claimant claimant, Slot slot) {
  Line& line = lines_[claimant];
  line.running[job] = slot;
  line.turn = ++last_turn_;
  line.starved_since.reset();
  claimants_[job] = claimant;
  reserved_ += slot.memory;
  ++running_;
}

void Scheduler::remove(JobId job) {
  const auto known = claimants_.extract(job);
  if (!known) return;
  Line& line = lines_.at(known.mapped());
  line.queued.erase(job);
  if (const auto ended = line.running.extract(job)) {
    reserved_ -= ended.mapped().memory;
    --running_;
    line.turn = ++last_turn_;  // Behind whoever came while it ran.
  }
  if (line.queued.empty() && line.running.empty()) lines_.erase(known.mapped());
}

void Scheduler::hand_over(JobId job, JobId heir, Claimant claimant) {
  occupy(heir, claimant, lines_.at(claimants_.at(job)).running.at(job));
  remove(job);
}

void Scheduler::observe(uid_t user, const std::string& compiler, uint64_t peak_memory) {
  constexpr size_t max_compilers = 100;
  auto& estimates = estimates_[user];
  if (estimates.size() >= max_compilers) estimates.clear();
  uint64_t& known = estimates[compiler];
  known = std::max(std::min(peak_memory, capacity_.memory), known - known / 8);
}

uint64_t Scheduler::estimate(const Lines::value_type& line) const {
  const auto estimates = estimates_.find(line.first.user);
  if (estimates == estimates_.end()) return first_estimate;
  const auto known = estimates->second.find(line.second.queued.begin()->second);
  return known != estimates->second.end() ? known->second : first_estimate;
}

bool Scheduler::is_running(JobId job) const {
  const auto known = claimants_.find(job);
  return known != claimants_.end() && lines_.at(known->second).running.contains(job);
}

size_t Scheduler::queued(std::optional<uid_t> user) const {
  size_t count = 0;
  for (const auto& [claimant, line] : lines_) {
    if (user.value_or(claimant.user) == claimant.user) count += line.queued.size();
  }
  return count;
}

size_t Scheduler::running(std::optional<uid_t> user) const {
  size_t count = 0;
  for (const auto& [claimant, line] : lines_) {
    if (user.value_or(claimant.user) == claimant.user) count += line.running.size();
  }
  return count;
}

}  // namespace kiln::daemon
