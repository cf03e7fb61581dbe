// Decides which request builds each key, so that a key is built once however many ask for it.
//
// This is a state machine with no sockets, disk or clock. Its owner reports events, and then calls
// next() until that gives nothing. A request enters at its first miss, so hits never come here.
//
//         ┌──────────────<── waiting <──┐
//   searching ── missed() ──────────────┼──> queued ── next() ──> searching, with a slot
//         ^                             └──> executing ── finish() ──> storing
//         └───────────────────────── complete() <───────────────────────┘
//
// A flight is the only lock in Kiln: a key, the request that holds it, and those that wait. When
// the holder goes, the waiters search again and the first to miss takes its place. A holder may go
// on to miss under a second key, such as its job's, and keeps its first flight meanwhile.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/digest.hpp"
#include "daemon/core/scheduler.hpp"
#include "schema/action_generated.h"

namespace kiln::daemon {

class SingleFlight {
 public:
  using Id = Scheduler::RequestId;

  /// A `searching` request is its owner's to advance: by a look-up, or by offering it a result.
  enum class State { searching, waiting, queued, executing, storing };

  struct Miss {
    Digest key;
    Submitter submitter;
    std::string tool;
    Scheduler* scheduler;  ///< Has the slots of the executor that would build it.
    bool waits = true;     ///< Otherwise it builds beside whoever holds the key's flight.
  };

  /// No stored result fits. If this gives `executing`, the request has a slot and must start now.
  State missed(Id id, const Miss& miss);
  /// There is a stored result to try, so the request gives up its slot and this key's flight.
  void found(Id id, const Digest& key);
  /// A result did not fit. If the request had waited for it, it waits for no other build of the
  /// key.
  void reject(Id id, const Digest& key);

  /// A queued request leaves its queue for a slot of `scheduler`, and searches again.
  void start_at_once(Id id, Scheduler& scheduler);

  /// An executing request goes on under another key. It keeps its slot and its flight.
  void delegate(Id id) { requests_.at(id).state = State::searching; }
  /// The execution ended with no result. Gives the request and its waiters, which all search again.
  std::vector<Id> decline(Id id);
  /// The request has a result for `key`, which is now being stored. Its slot is free.
  void finish(Id id, const Digest& key);
  /// That result has been stored, or could not be. Gives the waiters to offer it to. If it cannot
  /// be reused, or is to be had only from the store, they search again instead. The holder may have
  /// been removed meanwhile.
  std::vector<Id> complete(Id id, const Digest& key, schema::Reuse reuse,
                           bool is_only_in_store = false);

  /// For an execution that goes on but makes no progress.
  void release_slot(Id id);
  void release_flight(Id id, const Digest& key) { wake(end_flight(id, key)); }
  /// Ends a request. If its execution can go on without it, the first waiter takes that over, with
  /// the slot, and is given back.
  std::optional<Id> remove(Id id, bool can_transfer);

  /// A request that must search again: one that was woken, or one that has just got a slot.
  std::optional<Id> next(Scheduler::Time now);

  [[nodiscard]] State state_of(Id id) const { return peek(id).state; }
  [[nodiscard]] bool has_slot(Id id) const;
  [[nodiscard]] bool has_waited(Id id, const Digest& key) const;
  [[nodiscard]] size_t waiters_of(Id id) const;
  [[nodiscard]] bool is_idle() const { return requests_.empty() && flights_.empty(); }

 private:
  struct Request {
    State state = State::searching;
    Digest key;  ///< The one that its state is about.
    Submitter submitter;
    Scheduler* scheduler = nullptr;
    std::vector<Digest> held;  ///< The keys of its flights.
    std::optional<Digest> waited_for;
    std::optional<Digest> builds_alone;
  };

  struct Flight {
    Id holder;
    std::set<Id> waiters{};
  };

  /// A blank request, if this one has never missed or has been removed.
  [[nodiscard]] const Request& peek(Id id) const;
  /// Whether the request may go on to build. If not, it now waits for the one that will.
  bool take_or_join_flight(Id id, Request& request);
  void set_holder(Flight& flight, const Digest& key, Id id);
  void wait(Id id, Flight& flight);
  /// If `id` holds the key's flight, ends that and gives its waiters, which are then searching.
  std::vector<Id> end_flight(Id id, const Digest& key);
  void wake(const std::vector<Id>& ids) { woken_.insert(woken_.end(), ids.begin(), ids.end()); }

  std::unordered_map<Id, Request> requests_;
  std::unordered_map<Digest, Flight> flights_;
  std::deque<Id> woken_;
  std::vector<Scheduler*> schedulers_;
};

}  // namespace kiln::daemon
