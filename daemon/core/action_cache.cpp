#include "daemon/core/action_cache.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "daemon/core/lease_and_tier_executors.hpp"
#include "daemon/log.hpp"
#include "schema/reasons.hpp"

namespace kiln::daemon {
namespace {

using schema::Reason;
using schema::Reuse;
using schema::text;

void log_for(Level level, uid_t user, const Description& description, std::string_view event) {
  log(level, "uid ", user, ' ', description.tool, " \"", description.label, "\": ", event);
}

}  // namespace

ActionCache::ActionCache(AsyncStore& store, StatsRecorder& stats, BackgroundThreads& threads,
                         const Policy& policy, Scheduler& lease_slots)
    : store_(store),
      stats_(stats),
      threads_(threads),
      policy_(policy),
      chain_{
          {std::make_shared<TierLookup>(nullptr, schema::BuildStage::tier), &tier_slots_},
          {std::make_shared<TierLeasing>(std::bind_front(&ActionCache::wait_for_other_host, this)),
           &lease_slots},
          {std::make_shared<LeaseExecutor>(), &lease_slots}} {}

void ActionCache::add_tier(Tier& tier, Scheduler& slots, schema::BuildStage stage) {
  chain_.insert(chain_.end() - lease_steps, {std::make_shared<TierLookup>(&tier, stage), &slots});
}

void ActionCache::add_executor(Executor& executor, Scheduler& slots) {
  chain_.insert(chain_.end() - lease_steps, {{&executor, [](Executor*) {}}, &slots});
}

void ActionCache::ask(Requester& requester, const schema::ActionRequest& asked,
                      cache::Scope scope) {
  const schema::Action& action = *asked.action();
  Request& request = create(requester, asked.request_id(),
                            {short_text(text(action.kind())), key_of(action, scope)},
                            {short_text(text(action.label())), short_text(text(action.tool()))});
  request.is_in_process = asked.in_process();
  request.group = asked.group();
  Task& task = request.own.task;
  task.waits = !asked.no_wait();
  if (task.tier) task.key_in_tier = key_of(action, cache::Scope::in_tier());
  look_up(request);
}

void ActionCache::accept(Requester& requester, uint32_t request_id) {
  Request& request = with_offer(requester, request_id);
  const Offer offer = *std::exchange(request.offered, {});
  const uid_t user = request.submitter.user;
  store_.note_use(offer.id);
  if (!offer.redirect && !offer.built) {
    stats_.count(user, offer.waited ? "joined" : "hits");
    stats_.count(user, "saved_ms", offer.milliseconds);
  }
  if (!requester.tag().empty()) {
    const Served how = offer.built ? Served::compiled : offer.waited ? Served::joined : Served::hit;
    stats_.tag(user, requester.tag(), {request.own.task.key, offer.id.trace}, request.description,
               how, offer.milliseconds, *offer.result.report);
  }
  if (!request.shared) {
    if (const Task& task = request.own.task; task.tier && !offer.failed)
      task.tier->put(task.key_in_tier, offer.id, false);
    return remove(request);
  }

  // Stored under the request's own key too, the result is found next time with no job to send.
  auto build = std::make_shared<Build>(Build{.user = user,
                                             .key = request.own.task.key,
                                             .description = request.description,
                                             .result = offer.result,
                                             .redirect = offer.redirect,
                                             .origin = offer.id.key});
  build->outcome.milliseconds = offer.milliseconds;
  request.shared.reset();
  request.is_publishing = true;
  store(request, build, std::nullopt);
}

void ActionCache::reject(Requester& requester, const schema::Rejection& rejection) {
  Request& request = with_offer(requester, rejection.request_id());
  const Digest trace = std::exchange(request.offered, {})->id.trace;
  const std::string difference = short_text(text(rejection.difference()));
  Task& task = request.search().task;
  if (request.shared) {
    log_for(Level::info, request.submitter.user, request.description,
            "a shared result does not fit: " + difference);
  } else {
    if (task.rejected_traces.empty())
      request.cause = {difference, short_text(text(rejection.path())), trace, rejection.cause()};
    flights_.reject(request.id, task.key);
  }
  task.rejected_traces.push_back(trace);
  if (request.shared && !rejection.may_fit_if_rebuilt()) {
    stop_sharing(request, Reason::differs_from_sandbox);
  } else if (const auto step = request.offered_by; step && *step + 1 < chain_.size()) {
    // That executor would only build the same again.
    skip_step(request, *step, chain_[*step].executor->traits().unfit_reason, false);
  }
  look_up(request);
  advance();
}

void ActionCache::publish(Requester& requester, uint32_t request_id,
                          const std::shared_ptr<const Build>& build) {
  Request* request = find(requester, request_id);
  if (request == nullptr) {
    request = &create(requester, request_id, {"", build->key}, {"", build->description.tool});
    request->own.task.key_in_tier = build->description.key_in(cache::Scope::in_tier());
    request->cause.text = "the lease was lost";
  } else if (!has_lease(*request) || request->own.task.key != build->key) {
    fail("request ", request_id, " has no lease for the action that it published");
  }
  if (const schema::OutcomeT& outcome = build->outcome; !requester.tag().empty()) {
    stats_.tag(build->user, requester.tag(), build->id(), build->description,
               outcome.reuse == Reuse::uncacheable ? Served::uncached : Served::compiled,
               outcome.milliseconds, *build->result.report, text_of(outcome.reason));
  }
  request->is_publishing = true;
  record_and_store(*request, build, chain_.size() - 1);
  advance();
}

void ActionCache::share(Requester& requester, uint32_t request_id, Description description,
                        const std::shared_ptr<const schema::PackedJob>& job, Reason refusal) {
  Request* request = find(requester, request_id);
  if (request == nullptr) return;  // It was cancelled meanwhile.
  if (!has_lease(*request) || std::exchange(request->has_shared, true))
    fail("request ", request_id, " has no lease to answer with a job");
  flights_.delegate(request->id);
  if (!job) {
    stop_sharing(*request, refusal);
    look_up(*request);
    return advance();
  }
  request->description = std::move(description);
  request->shared = Search{{request->own.task.kind, {}, job}};
  auto hash = [job, kind = request->own.task.kind] {
    return std::optional(cache::key_of_job(kind, *job));
  };
  threads_.compute(WorkQueue::building, hash, [this, id = request->id](std::optional<Digest> key) {
    Request* sharing = find(id);
    if (sharing == nullptr) return;
    if (key) {
      sharing->shared->task.key = *key;
    } else {
      stop_sharing(*sharing, Reason::cannot_be_sent);
    }
    look_up(*sharing);
    advance();
  });
}

void ActionCache::release(Requester& requester, uint32_t request_id) {
  Request* request = find(requester, request_id);
  if (request == nullptr) return;  // It was cancelled meanwhile.
  if (!has_lease(*request)) fail("request ", request_id, " has no lease to release");
  remove(*request);
  advance();
}

void ActionCache::yield(Requester& requester, uint32_t request_id, bool lease) {
  Request* request = find(requester, request_id);
  if (request == nullptr || !has_lease(*request)) return;  // It was cancelled meanwhile.
  log_for(Level::warning, request->submitter.user, request->description,
          lease ? "the build is stopped, and gives up its slot and its lease"
                : "the build is idle, and gives up its slot");
  flights_.release_slot(request->id);
  request->tier_lease.reset();  // What holds the build up may be only on this host.
  if (lease) flights_.release_flight(request->id, request->own.task.key);
  advance();
}

size_t ActionCache::cancel(uid_t user, std::vector<Id> ids) {
  for (const Id id : ids) {
    const Request* request = find(id);
    if (request == nullptr || !is_build(*request))
      fail("no build with the id ", id, " is running or queued");
    if (request->submitter.user != user && !Policy::is_administrator(user))
      fail("build ", id, " is another user's, which only an administrator may cancel");
  }
  if (ids.empty()) {  // Requests that wait go too, or they would start the same builds again.
    for (const auto& [id, request] : requests_) {
      const bool is_open = is_build(request) || flights_.state_of(id) == State::waiting;
      if (request.submitter.user == user && is_open) ids.push_back(id);
    }
  }
  size_t count = 0;
  for (const Id id : ids) {
    Request* request = find(id);
    if (request == nullptr) continue;  // It was named twice.
    log(Level::info, "uid ", user, " cancelled build ", id, " \"", request->description.label, '"');
    request->own.task.requester->report_cancelled(request->own.task.request_id);
    remove(*request);
    ++count;
  }
  advance();
  return count;
}

void ActionCache::forget(Requester& requester) {
  while (has_requests(requester)) remove(requests_.at(ids_[&requester].begin()->second));
  advance();
}

void ActionCache::advance() {
  while (!is_halted_) {
    const std::optional<Id> id = flights_.next(std::chrono::steady_clock::now());
    if (!id) break;
    look_up(requests_.at(*id));
  }
}

void ActionCache::look_up(Request& request) {
  auto& [task, step] = request.search();
  for (const cache::Entry& entry : store_.find(task.key, request.submitter.user)) {
    if (std::ranges::count(task.rejected_traces, entry.id.trace) != 0) continue;
    flights_.found(request.id, task.key);
    return load_and_offer(request, entry);
  }
  while (step < chain_.size() && !chain_[step].executor->accepts(task)) ++step;
  if (step == chain_.size()) {  // Only a job can come here, since the lease accepts all else.
    stop_sharing(request, Reason::none);
    return look_up(request);
  }
  request.since = std::chrono::steady_clock::now();
  Submitter submitter = request.submitter;
  Scheduler* slots = chain_[step].slots;
  if (slots == chain_.back().slots && (request.is_in_process || task.shares_slot))
    slots = &unlimited_slots_;
  if (slots == chain_.back().slots) submitter.allocation = request.own.task.requester->allocation();
  const SingleFlight::Miss miss{task.key, submitter, request.description.tool, slots,
                                request.own.task.waits};
  if (flights_.missed(request.id, miss) == State::executing) execute(request);
}

void ActionCache::load_and_offer(Request& request, const cache::Entry& entry) {
  Offer stored{entry.id, store_.peek(entry), entry.milliseconds, entry.redirect,
               entry.expires != 0};
  if (stored.result.is_complete()) return offer(request, std::move(stored));
  // A shared result is stored again. A blob's file would show another user who else has built it.
  const uid_t user = request.submitter.user;
  const auto large = request.shared      ? cache::LargeOutput::sealed
                     : user == geteuid() ? cache::LargeOutput::blob
                                         : cache::LargeOutput::copy_of_blob;
  store_.load(user, entry, large, [this, id = request.id, stored](const auto& result) {
    Request* loaded = find(id);
    if (loaded == nullptr) return;
    if (result.is_complete())
      return offer(*loaded,
                   {stored.id, result, stored.milliseconds, stored.redirect, stored.failed});
    if (!loaded->shared) loaded->cause = {"the entry was damaged or evicted", "", stored.id.trace};
    loaded->search().task.rejected_traces.push_back(stored.id.trace);
    look_up(*loaded);
    advance();
  });
}

void ActionCache::offer(Request& request, Offer offer, std::optional<size_t> step) {
  offer.waited |= !offer.built && flights_.has_waited(request.id, request.search().task.key);
  offer.shared = request.shared.has_value();
  request.own.task.requester->offer(request.own.task.request_id, offer);
  // Only a shared result is needed whole again, to be stored under the request's own key.
  if (!offer.shared) offer.result = {{}, offer.result.report, {}};
  request.offered = std::move(offer);
  request.offered_by = step;
}

void ActionCache::execute(Request& request) {
  const auto running = request.running = std::make_shared<Running>(Running{request.id});
  auto done = [this, wanted = std::weak_ptr(running)](Attempt attempt) {
    if (const auto ended = wanted.lock())
      finish_attempt(requests_.at(ended->owner), std::move(attempt));
    advance();
  };
  if (request.group != 0 && !request.own.task.shares_slot && has_lease(request))
    share_slot(request);
  const Search& search = request.search();
  running->execution = chain_[search.step].executor->start(search.task, std::move(done));
}

void ActionCache::wait_for_other_host(const Task& task) {
  for (const auto& [id, request] : requests_) {  // The execution may have passed to a waiter.
    if (request.running && request.own.task.key == task.key &&
        request.own.step == chain_.size() - lease_steps)
      flights_.release_slot(id);
  }
  advance();
}

void ActionCache::finish_attempt(Request& request, Attempt attempt) {
  const uid_t user = request.submitter.user;
  const size_t step = request.search().step;
  request.running.reset();
  if (attempt.tier_lease) request.tier_lease = std::move(attempt.tier_lease);
  if (!attempt.refusal.empty()) {
    stats_.count(user, "refused");
    log_for(Level::warning, user, request.description, "refused a result: " + attempt.refusal);
  }
  if (attempt.build) {
    attempt.build->user = user;
    attempt.build->key = request.search().task.key;
    return record_and_store(request, std::make_shared<Build>(*std::move(attempt.build)), step);
  }
  if (attempt.reason != Reason::none)
    log_for(Level::info, user, request.description, describe(attempt.reason, trim(attempt.detail)));
  for (const Id id : flights_.decline(request.id))
    skip_step(requests_.at(id), step, attempt.reason, attempt.is_final);
}

void ActionCache::skip_step(Request& request, size_t step, Reason reason, bool is_final) {
  Search& search = request.search();
  if (search.step > step) return;
  stats_.count_reason(request.submitter.user, chain_[step].executor->traits().declined_counter,
                      reason);
  search.step = is_final ? chain_.size() - 1 : step + 1;
}

void ActionCache::stop_sharing(Request& request, Reason reason) {
  stats_.count_reason(request.submitter.user, "unshared", reason);
  if (request.shared) flights_.release_flight(request.id, request.shared->task.key);
  request.shared.reset();
  request.description.recipe = request.description.outline = {};
}

void ActionCache::record_and_store(Request& request, const std::shared_ptr<const Build>& build,
                                   size_t step) {
  const auto& [executor, slots] = chain_[step];
  stats_.record(*build, request.own.task.key, request.cause, executor->traits().built_counter);
  const bool was_fetched = build->provenance == Provenance::fetched;
  if (build->provenance == Provenance::built)
    slots->observe(build->user, request.description.tool, build->outcome.peak_memory);
  store(request, build, was_fetched ? std::nullopt : std::optional(step));
}

void ActionCache::store(Request& request, const std::shared_ptr<const Build>& build,
                        std::optional<size_t> step) {
  flights_.finish(request.id, build->key);
  // A failure that has merely repeated may be due to something on this host.
  const bool suits_tier = build->provenance == Provenance::built &&
                          build->outcome.reuse == Reuse::cacheable &&
                          (!build->failed || build->outcome.is_certain);
  const Task& task = request.search().task;
  store_.publish(build, [this, id = request.id, build, step, lease = request.tier_lease,
                         tier = suits_tier ? task.tier : nullptr, key = task.key_in_tier] {
    if (tier) tier->put(key, build->id(), true);
    answer_waiters(id, *build, step);
  });
}

// The waiters get the result even if it could not be stored. But for a borrowed output they look in
// the store again, and if it is not there each builds its own.
void ActionCache::answer_waiters(Id id, const Build& build, std::optional<size_t> step) {
  const std::vector<Id> waiters =
      flights_.complete(id, build.key, build.outcome.reuse, build.has_borrowed_output);
  Request* holder = find(id);
  const bool is_offered = !waiters.empty() || (holder != nullptr && !holder->is_publishing);
  Offer result{is_offered ? build.id() : cache::EntryId{}, build.result, build.outcome.milliseconds,
               build.redirect, build.failed};
  for (const Id waiter : waiters) offer(requests_.at(waiter), result, step);
  if (holder != nullptr && holder->is_publishing) {
    holder->own.task.requester->confirm_published(holder->own.task.request_id);
    remove(*holder);
  } else if (holder != nullptr) {
    result.built = build.provenance == Provenance::built;
    result.waited = build.provenance == Provenance::joined;
    offer(*holder, result, step);
  }
  advance();
}

void ActionCache::drain() {
  is_draining_ = true;
  for (auto& [id, request] : requests_)
    request.delays_exit = request.shared || request.is_publishing || has_lease(request);
}

bool ActionCache::is_drained() const {
  return std::ranges::none_of(requests_, [](const auto& row) {
    return row.second.delays_exit || (row.second.offered && row.second.offered->waited);
  });
}

ActionCache::Request& ActionCache::create(Requester& requester, uint32_t request_id, Task task,
                                          Description description) {
  if (find(requester, request_id) != nullptr) fail("request ", request_id, " is already in use");
  const Submitter submitter = requester.submitter();
  size_t& open = requests_per_user_[submitter.user];
  if (open >= policy_.max_requests)
    fail("too many open requests: user_max_requests is ", policy_.max_requests);
  auto& ids = ids_[&requester];
  if (ids.size() >= max_requests_per_client)
    fail("too many open requests: the limit for a connection is ", max_requests_per_client);
  ++open;
  const Id id = ids[request_id] = ++last_id_;
  task.requester = &requester;
  task.request_id = request_id;
  task.tier = requester.tier();
  return requests_.emplace(id, Request{id, submitter, std::move(description), {std::move(task)}})
      .first->second;
}

void ActionCache::remove(Request& request) {
  const Id id = request.id;
  const bool was_building = has_lease(request) || flights_.has_slot(id);
  if (const auto successor = flights_.remove(id, request.running && request.running->execution)) {
    Request& waiter = requests_.at(*successor);
    waiter.search().step = request.search().step;
    waiter.running = std::move(request.running);
    waiter.running->owner = *successor;
  } else if (was_building &&
             request.own.task.waits) {  // One that does not wait may only have looked.
    stats_.count(request.submitter.user, "abandoned");
  }
  --requests_per_user_[request.submitter.user];
  const auto ids = ids_.find(request.own.task.requester);
  ids->second.erase(request.own.task.request_id);
  if (ids->second.empty()) ids_.erase(ids);
  requests_.erase(id);
}

ActionCache::Request* ActionCache::find(Id id) {
  const auto found = requests_.find(id);
  return found == requests_.end() ? nullptr : &found->second;
}

ActionCache::Request* ActionCache::find(Requester& requester, uint32_t request_id) {
  const auto ids = ids_.find(&requester);
  if (ids == ids_.end()) return nullptr;
  const auto id = ids->second.find(request_id);
  return id == ids->second.end() ? nullptr : find(id->second);
}

ActionCache::Request& ActionCache::with_offer(Requester& requester, uint32_t request_id) {
  Request* request = find(requester, request_id);
  if (request == nullptr || !request->offered)
    fail("request ", request_id, " has no offer to decide on");
  return *request;
}

bool ActionCache::has_lease(const Request& request) const {
  return request.search().step + 1 == chain_.size() &&
         flights_.state_of(request.id) == State::executing;
}

bool ActionCache::is_build(const Request& request) const {
  const State state = flights_.state_of(request.id);
  return state == State::queued || state == State::executing;
}

}  // namespace kiln::daemon
