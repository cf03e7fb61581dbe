// Takes each request for an action to a result.
//
// A request is offered the stored entries of its key, one by one. If it rejects them all, it goes
// to SingleFlight, and then down a chain: each tier, each executor, and last a lease, under which
// the requester builds the result itself. It moves on when one of them has no result for it.
//
// A requester's own tier comes first, and again just before the lease, to keep other hosts from
// building the same. By then the request has a slot, so no host waits in another's queue.
//
// A requester may answer its lease by sharing a job. The request then takes the same steps under
// the job's key, where results serve all users. The result that it accepts there is stored under
// its own key too. If there is none, it gets its lease back.
#pragma once

#include <unordered_map>

#include "daemon/core/async_store.hpp"
#include "daemon/core/requester.hpp"
#include "daemon/core/single_flight.hpp"
#include "daemon/core/tier.hpp"

namespace kiln::daemon {

/// For the daemon's thread. Members throw when a requester misuses a request id.
class ActionCache {
 public:
  using Id = SingleFlight::Id;
  static constexpr size_t max_requests_per_client = 10'000;

  ActionCache(AsyncStore& store, StatsRecorder& stats, BackgroundThreads& threads,
              const Policy& policy, Scheduler& lease_slots);

  /// Tiers and executors are tried in the order of these calls. Each try takes one of `slots`.
  void add_tier(Tier& tier, Scheduler& slots, schema::BuildStage stage);
  void add_executor(Executor& executor, Scheduler& slots);

  /// Call advance() after the last of the requests that came together, so that a group is whole.
  void ask(Requester& requester, const schema::ActionRequest& asked, cache::Scope scope);
  void accept(Requester& requester, uint32_t request_id);
  void reject(Requester& requester, const schema::Rejection& rejection);

  // The ways to answer a lease.
  /// The request may be unknown, if the build outlived its lease.
  void publish(Requester& requester, uint32_t request_id,
               const std::shared_ptr<const Build>& build);
  /// With a null `job`, the requester gets its lease back, and `refusal` is counted.
  void share(Requester& requester, uint32_t request_id, Description description,
             const std::shared_ptr<const schema::PackedJob>& job, schema::Reason refusal = {});
  void release(Requester& requester, uint32_t request_id);
  /// Frees a stalled build's slot, and with `lease` its waiters too. It may still be published.
  void yield(Requester& requester, uint32_t request_id, bool lease);

  /// Ends these builds, or with no ids all of the user's own, and says how many. Their waiters go
  /// on. Throws, and ends none, if one is not a build that this user may end.
  size_t cancel(uid_t user, std::vector<Id> ids);
  /// Ends all of a requester's requests, and calls that requester no more.
  void forget(Requester& requester);
  /// Advances every request that can advance. The passing of time alone can free a slot.
  void advance();

  /// Notes which builds have begun, so that the daemon can wait for them before it exits.
  void drain();
  [[nodiscard]] bool is_draining() const { return is_draining_; }
  [[nodiscard]] bool is_drained() const;
  /// No build starts after this.
  void halt() { is_halted_ = true; }

  [[nodiscard]] bool has_requests(Requester& requester) const { return ids_.contains(&requester); }
  [[nodiscard]] bool is_idle() const { return requests_.empty() && flights_.is_idle(); }

  // In activity.cpp.
  /// How many requests wait for another's build: one user's, or all.
  [[nodiscard]] uint64_t waiting(std::optional<uid_t> user) const;
  /// The builds that run, and the first of those that are queued, as `viewer` may see them.
  [[nodiscard]] std::vector<schema::ActivityT> activities(uid_t viewer) const;
  /// What holds up the requester's requests.
  [[nodiscard]] schema::PongT delay_of(Requester& requester) const;

 private:
  using State = SingleFlight::State;

  /// A tier, an executor or the lease.
  struct Step {
    std::shared_ptr<Executor> executor;
    Scheduler* slots;
  };

  /// The chain ends with the lease in the requester's tier, and the requester's own lease.
  static constexpr size_t lease_steps = 2;

  /// How far a request has come under one key.
  struct Search {
    Task task;
    size_t step = 0;
  };

  struct Running {
    Id owner;
    Execution execution{};
  };

  struct Request {
    Id id;
    Submitter submitter;
    Description description;  ///< It has a recipe only while the request shares a job.
    Search own;
    std::optional<Search> shared{};
    std::optional<Offer> offered{};
    std::optional<size_t> offered_by{};  ///< The step that has just built that result, if one has.
    std::shared_ptr<Running> running{};
    std::shared_ptr<void> tier_lease{};
    cache::MissCause cause{};
    Scheduler::Time since{};  ///< When it was queued, or began to execute.
    uint32_t group = 0;
    bool is_in_process = false;
    bool has_shared = false;
    bool is_publishing = false;
    bool delays_exit = false;

    Search& search() { return shared ? *shared : own; }
    [[nodiscard]] const Search& search() const { return shared ? *shared : own; }
  };

  Request& create(Requester& requester, uint32_t request_id, Task task, Description description);
  Request* find(Id id);
  Request* find(Requester& requester, uint32_t request_id);
  Request& with_offer(Requester& requester, uint32_t request_id);
  [[nodiscard]] bool has_lease(const Request& request) const;
  [[nodiscard]] bool is_build(const Request& request) const;
  /// Ends a request. Its waiters go on at the next advance().
  void remove(Request& request);

  void look_up(Request& request);
  void load_and_offer(Request& request, const cache::Entry& entry);
  void offer(Request& request, Offer offer, std::optional<size_t> step = std::nullopt);
  void execute(Request& request);
  /// In groups.cpp. Has some of the request's group get their leases with it.
  void share_slot(const Request& request);
  void wait_for_other_host(const Task& task);
  void finish_attempt(Request& request, Attempt attempt);
  void skip_step(Request& request, size_t step, schema::Reason reason, bool is_final);
  void stop_sharing(Request& request, schema::Reason reason);
  void record_and_store(Request& request, const std::shared_ptr<const Build>& build, size_t step);
  void store(Request& request, const std::shared_ptr<const Build>& build,
             std::optional<size_t> step);
  void answer_waiters(Id id, const Build& build, std::optional<size_t> step);

  AsyncStore& store_;
  StatsRecorder& stats_;
  BackgroundThreads& threads_;
  const Policy& policy_;
  /// A tier that is far away takes time to answer, but next to no work.
  Scheduler tier_slots_{{.slots = 32, .memory = UINT64_MAX}};
  std::vector<Step> chain_;
  /// For a build that shares a slot, and one in a client's own process. That may run compilers,
  /// which need slots of their own.
  Scheduler unlimited_slots_{{.slots = UINT32_MAX, .memory = UINT64_MAX}};
  SingleFlight flights_;
  Id last_id_ = 0;
  bool is_draining_ = false;
  bool is_halted_ = false;
  std::unordered_map<Id, Request> requests_;
  std::unordered_map<Requester*, std::unordered_map<uint32_t, Id>> ids_;
  std::unordered_map<uid_t, size_t> requests_per_user_;
};

}  // namespace kiln::daemon
