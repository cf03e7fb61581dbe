// The part of the broker that gets a ticket a result which everyone shares.

#include "base/error.hpp"
#include "base/memory.hpp"
#include "daemon/broker.hpp"
#include "daemon/log.hpp"
#include "schema/job_generated.h"

namespace kiln::daemon {
namespace {

constexpr std::string_view no_sandbox = "finds the sandbox gone";

/// Of the order alone, since the caller's own recipe is not in the key.
Subject subject_of(const toolchain::Order& order, const std::string& attestation) {
  const schema::Job& job = *schema::view<schema::Order>(order.encoded, "order").job();
  schema::RecipeT recipe;
  recipe.attestation = attestation;
  recipe.request = std::make_unique<schema::RequestT>(schema::unpack(*job.request()));
  return Subject::of(recipe);
}

}  // namespace

void Broker::share(Caller& caller, uint32_t number, Subject subject, toolchain::Order order) {
  Ticket* ticket = find(caller, number);
  if (ticket == nullptr || ticket->state != State::leased ||
      std::exchange(ticket->has_shared, true)) {
    fail("ticket ", number, " has no lease to answer with an order");
  }
  if (!is_sealed(order.pack)) schema::reject("order: its pack is not a sealed memfd");
  if (schema::view<schema::Order>(order.encoded, "order").job()->request() == nullptr)
    schema::reject("order: it has no request");
  const schema::TermsT* terms = workshop_.terms();
  if (terms == nullptr) return turn_back(*ticket, no_sandbox);
  if (order.pack.size() > terms->max_bytes)
    return turn_back(*ticket, "has inputs that are too large");

  Workshop::Order held = hold(ticket->claimant.user, std::move(order), subject.recipe.size());
  if (!held) return turn_back(*ticket, "finds too many of its user's inputs waiting");

  ticket->state = State::loading;
  ticket->detour = {std::move(subject), std::move(held)};
  workshop_.identify(ticket->detour->order, [this, id = ticket->id](std::optional<Digest> key) {
    Ticket* identified = find(id);
    if (identified == nullptr) return;
    identified->detour->search.key = key.value_or(Digest{});
    if (key && workshop_.has_farm()) {
      scheduler_.remove(id);
      identified->detour->remote = true;
    }
    key ? advance(*identified) : turn_back(*identified, "cannot be sent");
    start_builds();
  });
}

void Broker::start_order(Ticket& ticket) {
  Detour& detour = *ticket.detour;
  ticket.state = State::ordered;
  if (detour.remote ? !workshop_.has_farm() : !workshop_.has_sandbox()) {
    return finish_order(ticket, {.reason = std::string(no_sandbox)});
  }
  detour.run = std::make_shared<Run>(Run{ticket.id});
  auto then = [this, wanted = std::weak_ptr(detour.run)](Attempt attempt) {
    if (const auto run = wanted.lock()) finish_order(tickets_.at(run->ticket), std::move(attempt));
    start_builds();
  };
  try {
    detour.run->lifeline = detour.remote ? workshop_.start_on_farm(detour.order, detour.search.key,
                                                                   detour.search.rejected, then)
                                         : workshop_.start_here(detour.order, then);
  } catch (const std::system_error& error) {
    finish_order(ticket, {.reason = "cannot be sent", .detail = error.what()});
  }
}

void Broker::finish_order(Ticket& ticket, Attempt attempt) {
  const Detour& detour = *ticket.detour;
  const uid_t user = ticket.claimant.user;
  const std::string label =
      concat("uid ", user, ' ', ticket.compiler, " \"", detour.subject.signature, "\": ");
  if (!attempt.refusal.empty()) {
    accounts_.count(user, "refused");
    log(Level::warning, label, "refused the farm's result: ", attempt.refusal);
  }
  if (attempt.build) {
    attempt.build->user = user;
    attempt.build->key = detour.search.key;
    attempt.build->subject = subject_of(*detour.order, attempt.build->attestation);
    return land(ticket, std::make_shared<Build>(*std::move(attempt.build)));
  }
  log(Level::info, label, attempt.reason, trim(attempt.detail).empty() ? "" : ": ",
      trim(attempt.detail));
  // A failure there may be the sandbox's doing, so each caller finds out for itself.
  const bool was_remote = detour.remote;
  std::vector<Id> stranded = end_flight(detour.search.key, ticket.id);
  stranded.insert(stranded.begin(), ticket.id);
  for (const Id id : stranded) {
    if (Ticket* each = find(id))
      was_remote ? leave_farm(*each, attempt.reason) : turn_back(*each, attempt.reason);
  }
}

void Broker::reject_shared(Ticket& ticket, const Offer& offer, bool outdated) {
  if (!outdated || offer.fresh == Provenance::sandbox) {  // Any sandbox would do the same again.
    return turn_back(ticket, "sees other files or another terminal than the sandbox");
  }
  if (offer.fresh && offer.fresh != Provenance::farm_stored)
    return leave_farm(ticket, "the worker has other files");
  ticket.search().independent = false;
  advance(ticket);
}

Workshop::Order Broker::hold(uid_t user, toolchain::Order order, uint64_t more_bytes) {
  auto& held = order_bytes_per_user_[user];
  if (!held) held = std::make_shared<std::atomic<uint64_t>>();
  const uint64_t bytes = order.encoded.size() + order.pack.size() + more_bytes;
  if (*held != 0 && *held + bytes > 4 * workshop_.terms()->max_bytes) return nullptr;
  *held += bytes;
  return {new toolchain::Order(std::move(order)), [held, bytes](const toolchain::Order* gone) {
            *held -= bytes;
            delete gone;
          }};
}

void Broker::leave_farm(Ticket& ticket, std::string_view reason) {
  farm_scheduler_.remove(ticket.id);
  Detour& detour = *ticket.detour;
  if (std::exchange(detour.remote, false))
    accounts_.count_reason(ticket.claimant.user, "fallbacks", reason);
  detour.search.independent = detour.search.waited = false;
  if (!workshop_.has_sandbox() || reason == fails_on_worker) ticket.detour.reset();
  advance(ticket);
}

void Broker::bequeath_order(Ticket& ticket) {
  const auto flight = flights_.find(ticket.search().key);
  if (flight == flights_.end() || flight->second.holder != ticket.id) return;
  std::vector<Id>& waiters = flight->second.waiters;
  std::erase_if(waiters, [&](Id id) { return find(id) == nullptr; });
  if (waiters.empty()) return;

  Ticket& heir = tickets_.at(waiters.front());
  waiters.erase(waiters.begin());
  heir.detour->remote = ticket.detour->remote;
  scheduler_of(heir).hand_over(ticket.id, heir.id, heir.claimant);
  heir.state = State::ordered;
  heir.detour->run = std::move(ticket.detour->run);
  heir.detour->run->ticket = flight->second.holder = heir.id;
}

// Next time the caller's own key leads straight to it.
void Broker::adopt_offer(Ticket& ticket) {
  const Offer offer = std::exchange(ticket.offered, {});
  auto build = std::make_shared<Build>(Build{.user = ticket.claimant.user,
                                             .key = ticket.own.key,
                                             .subject = std::move(ticket.detour->subject),
                                             .parcel = offer.parcel,
                                             .redirect = offer.redirect,
                                             .origin = offer.id.key});
  build->outcome.milliseconds = offer.milliseconds;
  ticket.detour.reset();
  store(ticket, build);
}

void Broker::turn_back(Ticket& ticket, std::string_view reason) {
  accounts_.count_reason(ticket.claimant.user, "unshared", reason);
  ticket.detour.reset();
  advance(ticket);
}

}  // namespace kiln::daemon
