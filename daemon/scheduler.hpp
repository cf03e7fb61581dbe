// Decides when each build may start: in order of arrival, within job slots and a memory budget.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace kiln::daemon {

class Scheduler {
 public:
  /// Chosen by the caller, and rising with arrival.
  using JobId = uint64_t;

  /// What a compiler is expected to take until it has been seen to run.
  static constexpr uint64_t first_estimate = uint64_t{512} << 20;

  Scheduler(uint64_t slots, uint64_t memory_budget) : slots_(slots), budget_(memory_budget) {}

  void enqueue(JobId job, std::string compiler);
  /// The job that may start now, which then holds a slot. A job that alone exceeds the budget runs
  /// alone, and nothing overtakes one that is waiting for memory.
  std::optional<JobId> start_next();
  /// Ends a job, whether it is queued or running.
  void remove(JobId job);

  /// A high peak raises the compiler's estimate at once; lower ones bring it down slowly.
  void observe(const std::string& compiler, uint64_t peak_memory);

  [[nodiscard]] size_t queued() const { return queued_.size(); }
  [[nodiscard]] size_t running() const { return running_.size(); }

 private:
  [[nodiscard]] uint64_t estimate(const std::string& compiler) const;

  uint64_t slots_;
  uint64_t budget_;
  uint64_t reserved_ = 0;
  std::map<JobId, std::string> queued_;
  std::map<JobId, uint64_t> running_;
  std::map<std::string, uint64_t> estimates_;
};

}  // namespace kiln::daemon
