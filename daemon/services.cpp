#include "daemon/services.hpp"

#include "base/machine.hpp"
#include "base/text.hpp"

namespace kiln::daemon {
namespace {

Capacity capacity_of(const Settings& settings) {
  return {settings.jobs != 0 ? settings.jobs : available_processors(),
          settings.memory_budget != 0 ? settings.memory_budget : available_memory() / 4 * 3,
          settings.stall_timeout};
}

Capacity farm_capacity_of(const Settings& settings) { return {settings.farm_jobs, UINT64_MAX}; }

}  // namespace

std::vector<std::unique_ptr<schema::CounterT>> list_of(const cache::Counters& counters) {
  std::vector<std::unique_ptr<schema::CounterT>> list;
  for (const auto& [name, value] : counters) {
    auto& counter = list.emplace_back(std::make_unique<schema::CounterT>());
    counter->name = name;
    counter->value = value;
  }
  return list;
}

Services::Services(const Settings& chosen, bool system, std::vector<std::string> secrets,
                   cache::Store& its_store, cache::Ledger& ledger, Workers& its_workers)
    : store(its_store),
      workers(its_workers),
      settings(chosen),
      policy(chosen, system),
      memos(store.directory()),
      accounts(ledger, workers),
      keeper(store, accounts, workers, settings, policy),
      scheduler(capacity_of(chosen)),
      farm_scheduler(farm_capacity_of(chosen)),
      workshop(workers),
      broker(keeper, accounts, workshop, policy, scheduler, farm_scheduler),
      secrets_(std::move(secrets)) {
  workshop.open(settings, system, secrets_, Workshop::BadFarm::is_left_out);
}

void Services::reconfigure(const Settings& chosen) {
  Policy next(chosen, policy.is_system());
  workshop.open(chosen, policy.is_system(), secrets_, Workshop::BadFarm::throws);
  policy = std::move(next);
  settings = chosen;
  keeper.reconfigure();
  scheduler.set_capacity(capacity_of(settings));
  farm_scheduler.set_capacity(farm_capacity_of(settings));
  broker.start_builds();
}

cache::Counters Services::totals() const {
  cache::Counters totals = accounts.totals();
  totals.merge(keeper.gauges());
  totals.merge(broker.gauges());
  totals["slots"] = scheduler.slots();
  return totals;
}

schema::StatisticsT Services::statistics_for(uid_t user) const {
  const bool sees_all = Policy::is_administrator(user);
  cache::Counters shown = totals();
  // The reasons are other users' words.
  if (!sees_all) std::erase_if(shown, [](const auto& row) { return contains(row.first, "."); });
  schema::StatisticsT statistics;
  statistics.counters = list_of(shown);
  statistics.farm = workshop.farm_state();
  statistics.http = http_state;
  if (!policy.is_system()) return statistics;

  statistics.sandbox = workshop.state();
  std::vector<uid_t> users = sees_all ? accounts.users() : std::vector<uid_t>();
  std::erase(users, user);
  users.insert(users.begin(), user);
  for (const uid_t each : users) {
    cache::Counters counters = accounts.totals(each);
    counters.merge(keeper.gauges(each));
    counters.merge(broker.gauges(each));
    auto& account = statistics.accounts.emplace_back(std::make_unique<schema::AccountT>());
    account->user = each;
    account->counters = list_of(counters);
  }
  return statistics;
}

}  // namespace kiln::daemon
