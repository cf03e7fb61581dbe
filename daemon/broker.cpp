#include "daemon/broker.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "daemon/log.hpp"

namespace kiln::daemon {

using schema::Reuse;

void Broker::ask(Caller& caller, uint32_t number, const Digest& key, std::string compiler) {
  advance(create(caller, number, key, std::move(compiler)));
  start_builds();
}

void Broker::accept(Caller& caller, uint32_t number) {
  Ticket& ticket = offered_ticket(caller, number);
  keeper_.note_use(ticket.offered.id);
  if (!ticket.offered.redirect) {
    accounts_.count(caller.user(), ticket.waited ? "joined" : "hits");
    accounts_.count(caller.user(), "saved_ms", ticket.offered.milliseconds);
  }
  erase(ticket);
}

void Broker::reject(Caller& caller, uint32_t number, std::string reason) {
  Ticket& ticket = offered_ticket(caller, number);
  if (ticket.rejected.empty()) ticket.cause = std::move(reason);
  ticket.rejected.push_back(ticket.offered.id.trace);
  ticket.independent |= ticket.waited;
  advance(ticket);
  start_builds();
}

void Broker::publish(Caller& caller, uint32_t number, const std::shared_ptr<const Build>& build) {
  Ticket* ticket = find(caller, number);
  if (ticket == nullptr) {
    ticket = &create(caller, number, build->key, build->compiler);
    ticket->cause = "the lease was lost";
  } else if (ticket->state != State::building || ticket->key != build->key) {
    fail("ticket ", number, " has no lease for the request that it published");
  }
  const Id id = ticket->id;
  ticket->state = State::publishing;
  account_for(*build, ticket->cause);
  scheduler_.observe(build->compiler, build->outcome.peak_memory);
  scheduler_.remove(id);
  start_builds();

  if (build->outcome.reuse != Reuse::cacheable) return finish_publishing(id, *build);
  keeper_.publish(build, [this, id, build] { finish_publishing(id, *build); });
}

void Broker::finish_publishing(Id id, const Build& build) {
  const std::vector<Id> waiters = end_flight(build.key, id);
  const Reuse reuse = build.outcome.reuse;
  const Offered offered{{build.key, waiters.empty() ? Digest{} : Digest::of(*build.parcel.trace)},
                        build.outcome.milliseconds,
                        build.redirect};
  for (Id waiter_id : waiters) {
    Ticket* waiter = find(waiter_id);
    if (waiter == nullptr) continue;
    if (reuse == Reuse::cacheable) {
      offer(*waiter, offered, build.parcel);  // Even if it was not stored.
    } else {
      // After an accident one more try may serve everyone. Otherwise each must run its own.
      waiter->independent = reuse != Reuse::interrupted;
      advance(*waiter);
    }
  }
  if (Ticket* ticket = find(id)) {
    ticket->caller->confirm_published(ticket->number);
    erase(*ticket);
  }
  start_builds();
}

void Broker::forget(Caller& caller) {
  std::vector<Id> stranded;
  while (has_tickets(caller)) {
    Ticket& ticket = tickets_.at(numbers_[&caller].begin()->second);
    if (ticket.state == State::building) accounts_.count(caller.user(), "abandoned");
    if (ticket.state != State::publishing) {  // That flight will land without its holder.
      const std::vector<Id> waiters = end_flight(ticket.key, ticket.id);
      stranded.insert(stranded.end(), waiters.begin(), waiters.end());
    }
    scheduler_.remove(ticket.id);
    erase(ticket);
  }
  advance_all(stranded);
  start_builds();
}

std::optional<cache::Entry> Broker::next_candidate(const Ticket& ticket) const {
  for (cache::Entry& entry : keeper_.find(ticket.key)) {
    if (std::ranges::find(ticket.rejected, entry.id.trace) == ticket.rejected.end()) {
      return std::move(entry);
    }
  }
  return std::nullopt;
}

void Broker::advance(Ticket& ticket) {
  if (auto entry = next_candidate(ticket)) return serve(ticket, *entry);
  auto [flight, is_new] = flights_.try_emplace(ticket.key, Flight{ticket.id});
  if (is_new || ticket.independent) {
    ticket.state = State::queued;
    scheduler_.enqueue(ticket.id, ticket.compiler);
  } else {
    ticket.state = State::waiting;
    ticket.waited = true;
    flight->second.waiters.push_back(ticket.id);
  }
}

void Broker::advance_all(const std::vector<Id>& ids) {
  for (Id id : ids) {
    if (Ticket* ticket = find(id)) advance(*ticket);
  }
}

void Broker::serve(Ticket& ticket, const cache::Entry& entry) {
  const Offered offered{entry.id, entry.milliseconds, entry.redirect};
  if (const cache::Parcel parcel = keeper_.peek(entry); parcel.is_complete()) {
    return offer(ticket, offered, parcel);
  }
  ticket.state = State::loading;
  keeper_.load(ticket.caller->user(), entry, [this, id = ticket.id, offered](const auto& parcel) {
    Ticket* loaded = find(id);
    if (loaded == nullptr) return;
    if (parcel.is_complete()) return offer(*loaded, offered, parcel);
    loaded->cause = "the entry was damaged or evicted";
    loaded->rejected.push_back(offered.id.trace);
    advance(*loaded);
    start_builds();
  });
}

void Broker::offer(Ticket& ticket, const Offered& offered, const cache::Parcel& parcel) {
  ticket.state = State::offered;
  ticket.offered = offered;
  ticket.caller->offer(ticket.number, parcel, ticket.waited, offered.milliseconds);
}

std::vector<Broker::Id> Broker::end_flight(const Digest& key, Id holder) {
  const auto flight = flights_.find(key);
  if (flight == flights_.end() || flight->second.holder != holder) return {};
  return std::move(flights_.extract(flight).mapped().waiters);
}

// The one place where a build starts. Today the caller always runs it. A build in a sandbox or on
// a farm starts here too, and comes back through publish().
void Broker::start_builds() {
  while (const auto id = scheduler_.start_next()) {
    Ticket& ticket = tickets_.at(*id);
    if (const auto entry = next_candidate(ticket)) {  // It was published while this one queued.
      scheduler_.remove(*id);
      const std::vector<Id> waiters = end_flight(ticket.key, *id);
      serve(ticket, *entry);
      advance_all(waiters);
    } else {
      ticket.state = State::building;
      ticket.caller->lease(ticket.number);
    }
  }
}

void Broker::account_for(const Build& build, std::string cause) {
  const schema::OutcomeT& outcome = build.outcome;
  std::string result = build.failed ? "failed" : "built";
  if (build.redirect) {
    result = "redirected";
    accounts_.count(build.user, "redirects");
  } else if (outcome.reuse == Reuse::uncacheable) {
    accounts_.count_uncached(build.user, outcome.reason);
  } else {
    accounts_.count(build.user, "compiles");
  }
  if (build.failed) accounts_.count(build.user, "failures");
  if (outcome.reuse != Reuse::cacheable) {
    result += concat(", not cached: ", outcome.reason, outcome.detail.empty() ? "" : ": ",
                     outcome.detail);
  }
  log(Level::info, build.key.hex().substr(0, 12), ' ', build.compiler, " \"", build.signature,
      "\" (", cause, "): ", result, " in ", outcome.milliseconds, " ms");
  accounts_.record({cache::now(), build.user, build.key, build.signature, build.compiler,
                    std::move(cause), std::move(result), outcome.milliseconds,
                    outcome.peak_memory});
}

cache::Counters Broker::gauges() const {
  const auto waiting = std::ranges::count_if(
      tickets_, [](const auto& row) { return row.second.state == State::waiting; });
  return {{"running", scheduler_.running()}, {"queued", scheduler_.queued()}, {"waiting", waiting}};
}

Broker::Ticket& Broker::create(Caller& caller, uint32_t number, const Digest& key,
                               std::string compiler) {
  if (find(caller, number) != nullptr) fail("ticket ", number, " is already in use");
  auto& numbers = numbers_[&caller];
  if (numbers.size() >= max_tickets_per_caller) {
    fail("too many open requests: the limit for a connection is ", max_tickets_per_caller);
  }
  const Id id = numbers[number] = ++last_id_;
  return tickets_.emplace(id, Ticket{id, &caller, number, key, std::move(compiler)}).first->second;
}

Broker::Ticket* Broker::find(Id id) {
  const auto found = tickets_.find(id);
  return found == tickets_.end() ? nullptr : &found->second;
}

Broker::Ticket* Broker::find(Caller& caller, uint32_t number) {
  const auto numbers = numbers_.find(&caller);
  if (numbers == numbers_.end()) return nullptr;
  const auto id = numbers->second.find(number);
  return id == numbers->second.end() ? nullptr : find(id->second);
}

Broker::Ticket& Broker::offered_ticket(Caller& caller, uint32_t number) {
  Ticket* ticket = find(caller, number);
  if (ticket == nullptr || ticket->state != State::offered) {
    fail("ticket ", number, " has no offer to decide on");
  }
  return *ticket;
}

void Broker::erase(Ticket& ticket) {
  const auto numbers = numbers_.find(ticket.caller);
  numbers->second.erase(ticket.number);
  if (numbers->second.empty()) numbers_.erase(numbers);
  tickets_.erase(Id(ticket.id));
}

}  // namespace kiln::daemon
