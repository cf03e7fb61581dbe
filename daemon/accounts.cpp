#include "daemon/accounts.hpp"

#include "base/text.hpp"

namespace kiln::daemon {

Accounts::Accounts(cache::Ledger& ledger, Workers& workers)
    : ledger_(ledger), workers_(workers), counters_(ledger.counters_at_start()) {}

void Accounts::count(uid_t user, std::string_view counter, uint64_t amount) {
  if (amount == 0) return;
  cache::Counters& counters = counters_[user];
  auto found = counters.find(counter);
  if (found == counters.end()) found = counters.emplace(counter, 0).first;
  found->second += amount;
  changed_ = true;
}

void Accounts::count_uncached(uid_t user, std::string_view reason) {
  constexpr size_t max_counters = 100;  // The reasons are the client's words.
  std::string counter = concat("uncached.", reason.substr(0, 100));
  const cache::Counters& counters = counters_[user];
  if (counters.size() >= max_counters && !counters.contains(counter)) counter = "uncached.other";
  count(user, "uncached");
  count(user, counter);
}

void Accounts::record(cache::BuildRecord build) {
  unwritten_.push_back(std::move(build));
  changed_ = true;
}

void Accounts::flush() {
  if (!std::exchange(changed_, false)) return;
  workers_.run(
      Lane::writing,
      [this, builds = std::exchange(unwritten_, {}), counters = counters_] {
        ledger_.write(builds, counters);
      },
      [] {});
}

cache::Counters Accounts::totals() const {
  cache::Counters totals;
  for (const char* name :
       {"hits", "joined", "compiles", "uncached", "failures", "redirects", "abandoned", "evictions",
        "damaged", "orphans", "unstored", "saved_ms"}) {
    totals[name] = 0;
  }
  for (const auto& [user, counters] : counters_) {
    for (const auto& [name, value] : counters) totals[name] += value;
  }
  return totals;
}

}  // namespace kiln::daemon
