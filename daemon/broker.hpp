// Takes each request from asking to a result, so that each is built once however many ask.
//
//                 ┌──────── rejected ────────┐
//                 v                          │
//   ask ──> look for an entry ──> loading ─> offered ─> accepted
//                 │                          ^
//                 ├─> waiting for a flight ──┘
//                 └─> queued ─> building ─> published
//
// A flight is the only lock there is: a row in a table, held by a ticket, which is held by a
// connection. When the holder goes, the waiters look again and the first takes its place.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/keeper.hpp"
#include "daemon/scheduler.hpp"

namespace kiln::daemon {

/// Someone who asks, as the broker sees them. It names its own tickets.
class Caller {
 public:
  virtual ~Caller() = default;

  [[nodiscard]] virtual uid_t user() const = 0;
  virtual void offer(uint32_t ticket, const cache::Parcel& parcel, bool waited,
                     uint64_t milliseconds) = 0;
  /// The ticket has a slot, and nobody else is building for it. The caller runs the compiler.
  virtual void lease(uint32_t ticket) = 0;
  virtual void confirm_published(uint32_t ticket) = 0;
};

/// For one thread. Members throw when a caller misuses a ticket.
class Broker {
 public:
  static constexpr size_t max_tickets_per_caller = 10'000;

  Broker(Keeper& keeper, Accounts& accounts, Scheduler scheduler)
      : keeper_(keeper), accounts_(accounts), scheduler_(std::move(scheduler)) {}

  void ask(Caller& caller, uint32_t number, const Digest& key, std::string compiler);
  void accept(Caller& caller, uint32_t number);
  void reject(Caller& caller, uint32_t number, std::string reason);
  /// The ticket may be unknown, if the build outlived its lease.
  void publish(Caller& caller, uint32_t number, const std::shared_ptr<const Build>& build);
  /// Ends all of a caller's tickets. The broker never calls it again.
  void forget(Caller& caller);

  [[nodiscard]] bool has_tickets(Caller& caller) const { return numbers_.contains(&caller); }
  [[nodiscard]] bool is_idle() const { return tickets_.empty() && flights_.empty(); }
  [[nodiscard]] cache::Counters gauges() const;

 private:
  using Id = Scheduler::JobId;
  enum class State { loading, offered, waiting, queued, building, publishing };

  /// What the broker must remember of an entry while it is on offer.
  struct Offered {
    cache::EntryId id;
    uint64_t milliseconds;
    bool redirect;
  };

  struct Ticket {
    Id id;
    Caller* caller;
    uint32_t number;
    Digest key;
    std::string compiler;
    State state = State::loading;
    Offered offered{};
    std::vector<Digest> rejected{};  ///< Traces.
    std::string cause = "new";       ///< Why no entry has served.
    bool waited = false;
    bool independent = false;  ///< A flight did not serve it, so it joins no other.
  };

  struct Flight {
    Id holder;
    std::vector<Id> waiters{};
  };

  Ticket& create(Caller& caller, uint32_t number, const Digest& key, std::string compiler);
  Ticket* find(Id id);
  Ticket* find(Caller& caller, uint32_t number);
  Ticket& offered_ticket(Caller& caller, uint32_t number);
  void erase(Ticket& ticket);

  [[nodiscard]] std::optional<cache::Entry> next_candidate(const Ticket& ticket) const;
  void advance(Ticket& ticket);
  void serve(Ticket& ticket, const cache::Entry& entry);
  static void offer(Ticket& ticket, const Offered& offered, const cache::Parcel& parcel);
  /// If `holder` holds the key's flight, ends it and gives its waiters.
  std::vector<Id> end_flight(const Digest& key, Id holder);
  void advance_all(const std::vector<Id>& ids);
  void start_builds();
  void account_for(const Build& build, std::string cause);
  void finish_publishing(Id id, const Build& build);

  Keeper& keeper_;
  Accounts& accounts_;
  Scheduler scheduler_;
  Id last_id_ = 0;
  std::unordered_map<Id, Ticket> tickets_;
  std::unordered_map<Caller*, std::unordered_map<uint32_t, Id>> numbers_;
  std::unordered_map<Digest, Flight> flights_;
};

}  // namespace kiln::daemon
