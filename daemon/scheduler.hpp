// Decides when each build may start: fairly among users, within job slots and a memory budget.
//
// Each user has a line, in order of arrival, and another for background work. A free slot goes to
// the line with the fewest builds running, and among those to the one that has gone longest without
// a turn. Background lines get only what no other wants.
//
// Nothing can be taken from a build that runs, and it may run for an hour. So a line with nothing
// running starts one build regardless, up to twice the slots in all, once it has waited too long or
// the slots have all been held that long.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/units.hpp"

namespace kiln::daemon {

struct Claimant {
  uid_t user = 0;
  bool background = false;

  auto operator<=>(const Claimant&) const = default;
};

struct Capacity {
  uint64_t slots;
  uint64_t memory;
  Duration patience = std::chrono::hours(24);
};

class Scheduler {
 public:
  /// Chosen by the caller, and rising with arrival.
  using JobId = uint64_t;
  using Time = std::chrono::steady_clock::time_point;

  /// What a compiler is expected to take until it has been seen to run.
  static constexpr uint64_t first_estimate = uint64_t{512} << 20;

  explicit Scheduler(const Capacity& capacity) : capacity_(capacity) {}
  void set_capacity(const Capacity& capacity) { capacity_ = capacity; }

  void enqueue(JobId job, Claimant claimant, std::string compiler);
  /// The job that may start now, which then holds a slot. A job that alone exceeds the budget runs
  /// alone, and nothing overtakes one that is waiting for memory.
  std::optional<JobId> start_next(Time now);
  /// Ends a job, whether it is queued or running.
  void remove(JobId job);
  /// Gives a running job's slot to one that is not here.
  void hand_over(JobId job, JobId heir, Claimant claimant);

  /// A high peak raises the estimate at once; lower ones bring it down slowly. It is the user's own
  /// word, and so counts for that user alone.
  void observe(uid_t user, const std::string& compiler, uint64_t peak_memory);

  [[nodiscard]] uint64_t slots() const { return capacity_.slots; }
  [[nodiscard]] bool is_running(JobId job) const;
  /// Of one user, or of all.
  [[nodiscard]] size_t queued(std::optional<uid_t> user = std::nullopt) const;
  [[nodiscard]] size_t running(std::optional<uid_t> user = std::nullopt) const;

 private:
  struct Slot {
    uint64_t memory;
    Time since;
  };
  struct Line {
    std::map<JobId, std::string> queued;  ///< To its compiler.
    std::map<JobId, Slot> running;
    uint64_t turn = 0;
    std::optional<Time> starved_since;
  };
  using Lines = std::map<Claimant, Line>;

  Lines::iterator choose(Time now);
  [[nodiscard]] uint64_t estimate(const Lines::value_type& line) const;
  [[nodiscard]] bool is_stuck(Time now) const;
  void occupy(JobId job, Claimant claimant, Slot slot);

  Capacity capacity_;
  Lines lines_;
  std::map<JobId, Claimant> claimants_;
  uint64_t last_turn_ = 0;
  uint64_t running_ = 0;
  uint64_t reserved_ = 0;
  std::map<uid_t, std::map<std::string, uint64_t>> estimates_;
};

}  // namespace kiln::daemon
