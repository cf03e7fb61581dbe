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
Subject subject_of(const toolchain::Order& order) {
  schema::RecipeT recipe;
  if (const auto* request = schema::view<schema::Order>(order.encoded, "order").job()->request()) {
    recipe.request = std::make_unique<schema::RequestT>(schema::unpack(*request));
  }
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
  subject_of(order);
  const schema::TermsT* terms = workshop_.terms();
  if (terms == nullptr) return turn_back(*ticket, no_sandbox);
  if (order.pack.size() > terms->max_bytes)
    return turn_back(*ticket, "has inputs that are too large");

  ticket->state = State::loading;
  ticket->detour = {std::move(subject), std::make_shared<toolchain::Order>(std::move(order))};
  workshop_.identify(ticket->detour->order, [this, id = ticket->id](std::optional<Digest> key) {
    Ticket* identified = find(id);
    if (identified == nullptr) return;
    identified->detour->search.key = key.value_or(Digest{});
    key ? advance(*identified) : turn_back(*identified, "cannot be sent");
    start_builds();
  });
}

void Broker::start_sandbox(Ticket& ticket) {
  ticket.state = State::sandboxed;
  if (workshop_.terms() == nullptr)
    return finish_sandbox(ticket, {.reason = std::string(no_sandbox)});
  const auto run = ticket.detour->run = std::make_shared<Run>(Run{ticket.id});
  try {
    run->lifeline =
        workshop_.start(ticket.detour->order, [this, wanted = std::weak_ptr(run)](Attempt attempt) {
          if (const auto still = wanted.lock())
            finish_sandbox(tickets_.at(still->ticket), std::move(attempt));
          start_builds();
        });
  } catch (const std::system_error& error) {
    finish_sandbox(ticket, {.reason = "cannot be sent", .detail = error.what()});
  }
}

// A failure here may be the sandbox's doing, so each caller finds out for itself.
void Broker::finish_sandbox(Ticket& ticket, Attempt attempt) {
  const Detour& detour = *ticket.detour;
  if (attempt.build) {
    attempt.build->user = ticket.claimant.user;
    attempt.build->key = detour.search.key;
    attempt.build->subject = subject_of(*detour.order);
    accounts_.count(ticket.claimant.user, "sandboxed", attempt.build->redirect ? 0 : 1);
    return land(ticket, std::make_shared<Build>(*std::move(attempt.build)));
  }
  log(Level::info, "uid ", ticket.claimant.user, ' ', ticket.compiler, " \"",
      detour.subject.signature, "\" ", attempt.reason, trim(attempt.detail).empty() ? "" : ": ",
      trim(attempt.detail));
  const std::vector<Id> waiters = end_flight(detour.search.key, ticket.id);
  turn_back(ticket, attempt.reason);
  for (const Id id : waiters) {
    if (Ticket* waiter = find(id)) turn_back(*waiter, attempt.reason);
  }
}

void Broker::bequeath_sandbox(Ticket& ticket) {
  const auto flight = flights_.find(ticket.search().key);
  if (flight == flights_.end() || flight->second.holder != ticket.id) return;
  std::vector<Id>& waiters = flight->second.waiters;
  std::erase_if(waiters, [&](Id id) { return find(id) == nullptr; });
  if (waiters.empty()) return;

  Ticket& heir = tickets_.at(waiters.front());
  waiters.erase(waiters.begin());
  scheduler_.hand_over(ticket.id, heir.id, heir.claimant);
  heir.state = State::sandboxed;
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
                                             .redirect = offer.redirect});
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
