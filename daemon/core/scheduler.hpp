// Decides when each build may start: fairly among users, within the slots and a memory budget.
//
// Each user has a queue, in order of arrival, and another for background work. A free slot goes to
// the queue with the fewest builds running, and among those to the one that has gone longest
// without a turn. Background queues get only the slots that no other wants.
//
// A running build cannot be preempted, and it may run for an hour. So a queue with nothing running
// starts one build regardless, up to twice the slots in all, once it has waited for `patience` or
// the slots have all been held that long.
//
// All of that holds for each allocation by itself, since one job's builds cannot use another's
// processors.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/machine.hpp"
#include "base/units.hpp"

namespace kiln::daemon {

struct Submitter {
  uid_t user = 0;
  bool background = false;
  Allocation allocation{};  ///< Unless it is empty, its processors and memory replace the capacity.

  auto operator<=>(const Submitter&) const = default;
};

struct Capacity {
  uint64_t slots;
  uint64_t memory;
  Duration patience = std::chrono::hours(24);
};

class Scheduler {
 public:
  /// Chosen by the caller, and rising with arrival.
  using RequestId = uint64_t;
  using Time = std::chrono::steady_clock::time_point;

  /// The memory that a tool is assumed to need until it has been seen to run.
  static constexpr uint64_t first_estimate = uint64_t{512} << 20;

  explicit Scheduler(const Capacity& capacity) : capacity_(capacity) {}
  void set_capacity(const Capacity& capacity) { capacity_ = capacity; }

  void enqueue(RequestId id, Submitter submitter, std::string tool);
  /// The request that may start now, which then holds a slot. One that alone exceeds the memory
  /// budget runs alone, and nothing overtakes one that is waiting for memory.
  std::optional<RequestId> start_next(Time now);
  /// Gives a slot to a request that is not queued, whatever the load.
  void start_at_once(RequestId id, Submitter submitter) { occupy(id, submitter, {}); }
  /// Ends a request, whether it is queued or running.
  void remove(RequestId id);
  /// Gives a running request's slot to one that is neither queued nor running.
  void transfer_slot(RequestId id, RequestId successor, Submitter submitter);

  /// Updates a tool's memory estimate: a high peak raises it at once, and lower ones bring it down
  /// slowly. Clients report their own peaks, so each user has separate estimates.
  void observe(uid_t user, const std::string& tool, uint64_t peak_memory);

  [[nodiscard]] uint64_t slots() const { return capacity_.slots; }
  [[nodiscard]] bool is_running(RequestId id) const;
  /// These count one user's requests, or everyone's.
  [[nodiscard]] size_t queued(std::optional<uid_t> user = std::nullopt) const;
  [[nodiscard]] size_t running(std::optional<uid_t> user = std::nullopt) const;

 private:
  struct Slot {
    uint64_t memory;
    Time since;
  };
  struct Queue {
    std::map<RequestId, std::string> queued;  ///< Each with its tool.
    std::map<RequestId, Slot> running;
    uint64_t turn = 0;
    std::optional<Time> starved_since;
  };
  using Queues = std::map<Submitter, Queue>;

  /// What the running builds of one allocation hold.
  struct Load {
    uint64_t running = 0;
    uint64_t overdue = 0;  ///< Those that have run for longer than the patience.
    uint64_t memory = 0;
  };

  Queues::iterator choose(Time now);
  Queues::iterator choose_in(const Allocation& allocation, Time now);
  [[nodiscard]] Load load_of(const Allocation& allocation, Time now) const;
  [[nodiscard]] uint64_t estimate(const Queues::value_type& queue) const;
  void occupy(RequestId id, Submitter submitter, Slot slot);

  Capacity capacity_;
  Queues queues_;
  std::map<RequestId, Submitter> submitters_;
  uint64_t last_turn_ = 0;
  std::map<uid_t, std::map<std::string, uint64_t>> estimates_;
};

}  // namespace kiln::daemon
