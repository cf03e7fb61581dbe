#include "daemon/accounts.hpp"

#include "base/text.hpp"
#include "daemon/log.hpp"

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

void Accounts::count_reason(uid_t user, std::string_view counter, std::string_view reason) {
  constexpr size_t max_counters = 100;  // The reasons are the client's words.
  const std::string name = concat(counter, '.', reason.substr(0, 100));
  const cache::Counters& counters = counters_[user];
  const bool fits = counters.size() < max_counters || counters.contains(name);
  count(user, counter);
  count(user, fits ? name : concat(counter, ".other"));
}

void Accounts::record(const Build& build, std::string cause) {
  using schema::Reuse;
  const schema::OutcomeT& outcome = build.outcome;
  std::string result = build.failed ? "failed" : "built";
  if (build.redirect) {
    result = "redirected";
    count(build.user, "redirects");
  } else if (outcome.reuse == Reuse::uncacheable) {
    count_reason(build.user, "uncached", outcome.reason);
  } else {
    count(build.user, "compiles");
  }
  if (build.failed) count(build.user, "failures");
  if (!outcome.unshared.empty() && !build.redirect)
    count_reason(build.user, "unshared", outcome.unshared);
  if (outcome.reuse != Reuse::cacheable) {
    result += concat(", not cached: ", outcome.reason, outcome.detail.empty() ? "" : ": ",
                     outcome.detail);
  }
  const Subject& subject = build.subject;
  log(Level::info, build.key.hex().substr(0, 12), " uid ", build.user, ' ', subject.compiler, " \"",
      subject.signature, "\" (", cause, "): ", result, " in ", outcome.milliseconds, " ms");
  unwritten_.push_back({cache::now(), build.user, build.key, subject.signature, subject.compiler,
                        std::move(cause), std::move(result), outcome.milliseconds,
                        outcome.peak_memory});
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

cache::Counters Accounts::totals(std::optional<uid_t> user) const {
  cache::Counters totals;
  for (const char* name :
       {"hits", "joined", "compiles", "uncached", "failures", "redirects", "abandoned", "evictions",
        "damaged", "orphans", "unstored", "sandboxed", "unshared", "saved_ms"}) {
    totals[name] = 0;
  }
  for (const auto& [each, counters] : counters_) {
    if (user.value_or(each) != each) continue;
    for (const auto& [name, value] : counters) totals[name] += value;
  }
  return totals;
}

std::vector<uid_t> Accounts::users() const {
  std::vector<uid_t> users;
  for (const auto& [user, counters] : counters_) users.push_back(user);
  return users;
}

}  // namespace kiln::daemon
