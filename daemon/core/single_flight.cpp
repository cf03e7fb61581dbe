#include "daemon/core/single_flight.hpp"

#include <algorithm>
#include <utility>

namespace kiln::daemon {

using State = SingleFlight::State;

State SingleFlight::missed(Id id, const Miss& miss) {
  Request& request = requests_[id];
  if (request.scheduler != miss.scheduler) release_slot(id);
  request.key = miss.key;
  request.submitter = miss.submitter;
  request.scheduler = miss.scheduler;
  if (!miss.waits) request.builds_alone = miss.key;
  if (std::ranges::count(schedulers_, miss.scheduler) == 0) schedulers_.push_back(miss.scheduler);

  if (!take_or_join_flight(id, request)) return State::waiting;
  if (has_slot(id)) return request.state = State::executing;
  miss.scheduler->enqueue(id, miss.submitter, miss.tool);
  return request.state = State::queued;
}

bool SingleFlight::take_or_join_flight(Id id, Request& request) {
  const auto [row, is_new] = flights_.try_emplace(request.key, Flight{id});
  Flight& flight = row->second;
  if (is_new) request.held.push_back(request.key);
  if (flight.holder == id || request.builds_alone == request.key) return true;

  // Nobody waits in another submitter's queue. Both queue, and the first to get a slot builds.
  const Id holder_id = flight.holder;
  const Request& holder = peek(holder_id);
  if (holder.state == State::queued && holder.key == request.key) {
    if (has_slot(id)) {
      set_holder(flight, request.key, id);
      wait(holder_id, flight);
      return true;
    }
    if (holder.submitter != request.submitter) return true;
  }
  wait(id, flight);
  return false;
}

void SingleFlight::set_holder(Flight& flight, const Digest& key, Id id) {
  std::erase(requests_.at(std::exchange(flight.holder, id)).held, key);
  requests_.at(id).held.push_back(key);
}

void SingleFlight::wait(Id id, Flight& flight) {
  release_slot(id);
  Request& request = requests_.at(id);
  request.state = State::waiting;
  request.waited_for = request.key;
  flight.waiters.insert(id);
}

void SingleFlight::found(Id id, const Digest& key) {
  release_slot(id);
  release_flight(id, key);
}

void SingleFlight::reject(Id id, const Digest& key) {
  if (has_waited(id, key)) requests_.at(id).builds_alone = key;
}

void SingleFlight::start_at_once(Id id, Scheduler& scheduler) {
  release_slot(id);
  Request& request = requests_.at(id);
  request.scheduler = &scheduler;
  request.state = State::searching;
  scheduler.start_at_once(id, request.submitter);
  wake({id});
}

std::vector<SingleFlight::Id> SingleFlight::decline(Id id) {
  std::vector<Id> ids = end_flight(id, requests_.at(id).key);
  ids.insert(ids.begin(), id);
  for (const Id each : ids) {
    requests_.at(each).state = State::searching;
    requests_.at(each).waited_for.reset();
  }
  wake(ids);
  return ids;
}

void SingleFlight::finish(Id id, const Digest& key) {
  release_slot(id);
  Request& request = requests_[id];
  request.state = State::storing;
  request.key = key;
}

std::vector<SingleFlight::Id> SingleFlight::complete(Id id, const Digest& key, schema::Reuse reuse,
                                                     bool is_only_in_store) {
  if (requests_.contains(id)) requests_.at(id).state = State::searching;
  std::vector<Id> waiters = end_flight(id, key);
  if (reuse == schema::Reuse::cacheable && !is_only_in_store) return waiters;
  // After an interruption, one more try may serve everyone. Otherwise each must run its own.
  if (reuse != schema::Reuse::interrupted) {
    for (const Id waiter : waiters) requests_.at(waiter).builds_alone = key;
  }
  wake(waiters);
  return {};
}

void SingleFlight::release_slot(Id id) {
  if (Scheduler* scheduler = peek(id).scheduler) scheduler->remove(id);
}

std::optional<SingleFlight::Id> SingleFlight::remove(Id id, bool can_transfer) {
  if (!requests_.contains(id)) return std::nullopt;
  const Request& request = requests_.at(id);
  const auto flight = flights_.find(request.key);
  if (request.state == State::waiting) flight->second.waiters.erase(id);

  std::optional<Id> successor;
  if (can_transfer && request.state == State::executing && has_slot(id) &&
      flight != flights_.end() && flight->second.holder == id && !flight->second.waiters.empty()) {
    std::set<Id>& waiters = flight->second.waiters;
    successor = waiters.extract(waiters.begin()).value();
    Request& next = requests_.at(*successor);
    next.state = State::executing;
    next.scheduler = request.scheduler;
    next.scheduler->transfer_slot(id, *successor, next.submitter);
    set_holder(flight->second, request.key, *successor);
  }
  release_slot(id);
  for (const Digest& key : std::vector(request.held)) {
    // The flight of a result that is being stored ends in complete(), even with no holder.
    if (request.state != State::storing || key != request.key) release_flight(id, key);
  }
  requests_.erase(id);
  return successor;
}

std::vector<SingleFlight::Id> SingleFlight::end_flight(Id id, const Digest& key) {
  const auto flight = flights_.find(key);
  if (flight == flights_.end() || flight->second.holder != id) return {};
  const std::set<Id> waiters = std::move(flights_.extract(flight).mapped().waiters);
  if (requests_.contains(id)) std::erase(requests_.at(id).held, key);
  for (const Id waiter : waiters) requests_.at(waiter).state = State::searching;
  return {waiters.begin(), waiters.end()};
}

std::optional<SingleFlight::Id> SingleFlight::next(Scheduler::Time now) {
  while (!woken_.empty()) {
    const Id id = woken_.front();
    woken_.pop_front();
    if (requests_.contains(id)) return id;
  }
  for (Scheduler* scheduler : schedulers_) {
    if (const std::optional<Id> id = scheduler->start_next(now)) {
      requests_.at(*id).state = State::searching;  // Its result may have come while it queued.
      return id;
    }
  }
  return std::nullopt;
}

const SingleFlight::Request& SingleFlight::peek(Id id) const {
  static const Request blank{};
  const auto row = requests_.find(id);
  return row == requests_.end() ? blank : row->second;
}

bool SingleFlight::has_slot(Id id) const {
  const Scheduler* scheduler = peek(id).scheduler;
  return scheduler != nullptr && scheduler->is_running(id);
}

bool SingleFlight::has_waited(Id id, const Digest& key) const { return peek(id).waited_for == key; }

size_t SingleFlight::waiters_of(Id id) const {
  size_t count = 0;
  for (const Digest& key : requests_.at(id).held) count += flights_.at(key).waiters.size();
  return count;
}

}  // namespace kiln::daemon
