// A client can build the requests of a group with one command, which saves starting a compiler for
// each. So when one of them gets a slot, its share of the others get their leases too.
#include <algorithm>

#include "daemon/core/action_cache.hpp"

namespace kiln::daemon {

void ActionCache::share_slot(const Request& request) {
  constexpr size_t max_per_slot = 32;
  Requester& requester = *request.own.task.requester;
  // A tier grants its leases one by one, and a job that is shared must hold only its own source.
  if (request.own.task.tier || requester.can_share_jobs()) return;

  std::vector<Id> queued;
  uint64_t slots = requester.allocation().processors;
  if (slots == 0) slots = chain_.back().slots->slots();
  for (const auto& [request_id, id] : ids_.at(&requester)) {
    const Request& other = requests_.at(id);
    if (id == request.id || other.group != request.group || other.own.task.shares_slot) continue;
    if (has_lease(other) && slots > 1) --slots;
    if (flights_.state_of(id) == State::queued && other.search().step + 1 == chain_.size())
      queued.push_back(id);
  }
  // Neighbours tend to cost alike, so the slots that are left take the requests in turn.
  std::ranges::sort(queued);
  for (size_t taken = 1; taken < max_per_slot && taken * slots <= queued.size(); ++taken) {
    Request& other = requests_.at(queued[taken * slots - 1]);
    other.own.task.shares_slot = true;
    flights_.start_at_once(other.id, unlimited_slots_);
  }
}

}  // namespace kiln::daemon
