#include "daemon/server/daemon_parts.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "daemon/log.hpp"
#include "schema/tier_settings.hpp"

namespace kiln::daemon {
namespace {

/// A setting that is not zero replaces what the allocation would allow.
Allocation with_settings(Allocation allocation, uint64_t jobs, uint64_t memory_budget) {
  return {jobs != 0 ? jobs : allocation.processors,
          memory_budget != 0 ? memory_budget : allocation.memory / 4 * 3,
          jobs != 0 ? 0 : allocation.id};
}

Capacity capacity_of(const Settings& settings) {
  const Allocation own = with_settings(Allocation::own(), settings.jobs, settings.memory_budget);
  return {own.processors, own.memory, settings.stall_timeout};
}

Capacity farm_capacity_of(const Settings& settings) { return {settings.farm_jobs, UINT64_MAX}; }

std::vector<std::unique_ptr<schema::CounterT>> list_of(const cache::Counters& counters) {
  std::vector<std::unique_ptr<schema::CounterT>> list;
  for (const auto& [name, value] : counters) add_row(list) = {{}, name, value};
  return list;
}

}  // namespace

std::string encode_done(const cache::Counters& counters, const std::string& error) {
  schema::DoneT done;
  done.counters = list_of(counters);
  done.error = error;
  return schema::encode_message(done);
}

DaemonParts::DaemonParts(const Settings& chosen, DaemonKind kind, std::vector<std::string> secrets,
                         cache::Store& its_store, cache::Ledger& ledger,
                         BackgroundThreads& its_threads)
    : store(its_store),
      threads(its_threads),
      caps(store, kind),
      settings(caps.load(chosen)),
      policy(settings, kind == DaemonKind::system),
      stat_caches(store.directory()),
      watched_paths(threads),
      stats(ledger, store, threads),
      async_store(store, stats, threads, settings, policy),
      tiers(settings, store, threads, stats),
      scheduler(capacity_of(chosen)),
      farm_scheduler(farm_capacity_of(chosen)),
      action_cache(async_store, stats, threads, policy, scheduler),
      executors(threads, action_cache, scheduler, farm_scheduler),
      kind_(kind),
      secrets_(std::move(secrets)) {
  executors.configure(settings, policy.is_system(), secrets_, Executors::OnBadFarm::leave_out);
  apply_caps();
}

void DaemonParts::reconfigure(const Settings& chosen) {
  Policy next(chosen, policy.is_system());
  executors.configure(chosen, policy.is_system(), secrets_, Executors::OnBadFarm::fail);
  settings = caps.load(chosen);
  policy = std::move(next);
  apply_caps();
  async_store.reconfigure();
  scheduler.set_capacity(capacity_of(settings));
  farm_scheduler.set_capacity(farm_capacity_of(settings));
  action_cache.advance();
}

void DaemonParts::raise_times_for_client(Duration stall_timeout, Duration failure_lifetime) {
  if (kind_ != DaemonKind::on_demand) return;
  for (const auto& [name, value, wanted] :
       {std::tuple("stall_timeout", &settings.stall_timeout, stall_timeout),
        {"failure_lifetime", &settings.failure_lifetime, failure_lifetime}}) {
    if (wanted <= *value) continue;
    *value = wanted;
    settings.sources.emplace_back(name, "a later client");
    scheduler.set_capacity(capacity_of(settings));
  }
}

std::shared_ptr<tier::ClientTier> DaemonParts::tier_for(const Peer& peer,
                                                        std::string_view encoded_settings) {
  // The daemon reaches a tier with its own rights, and signs with a key that it can read.
  if (kind_ == DaemonKind::system || peer.user != geteuid()) return nullptr;
  if (encoded_settings.empty() && kind_ == DaemonKind::foreground)
    return tiers.find(schema::encode_tier_settings(settings));
  return tiers.find(encoded_settings);
}

Allocation DaemonParts::allocation_for(const Peer& peer, uint64_t jobs,
                                       uint64_t memory_budget) const {
  if (kind_ != DaemonKind::on_demand) return {};
  const std::optional<Allocation> theirs = Allocation::of(peer.process);
  return with_settings(theirs ? *theirs : Allocation::own(), jobs, memory_budget);
}

bool DaemonParts::should_make_way_for(const Peer& peer) {
  // The client would have to wait for other jobs' uploads.
  return kind_ == DaemonKind::on_demand && has_higher_limits(peer.process) &&
         tiers.progress(nullptr, tier::Clock::now()).pending == 0;
}

void DaemonParts::raise_caps_for_client(const ClientCaps& client) {
  if (!caps.raise_for_client(client)) return;
  apply_caps();
  log(Level::info, "a client raised the store's caps to ", format_size(settings.max_size), " and ",
      settings.max_entries, " entries");
}

void DaemonParts::resize(uint64_t max_size, uint64_t max_entries) {
  caps.resize(max_size, max_entries);
  apply_caps();
}

void DaemonParts::apply_caps() {
  caps.apply_to(settings);
  policy.caps = caps_of(settings, policy.is_system());
  async_store.set_caps(caps.encode());
}

cache::Counters DaemonParts::build_gauges(std::optional<uid_t> user) const {
  return {{"running", scheduler.running(user)},
          {"on_farm", farm_scheduler.running(user)},
          {"queued", scheduler.queued(user) + farm_scheduler.queued(user)},
          {"waiting", action_cache.waiting(user)}};
}

cache::Counters DaemonParts::totals() const {
  cache::Counters totals = stats.totals();
  totals.merge(async_store.gauges());
  totals.merge(build_gauges(std::nullopt));
  totals["slots"] = scheduler.slots();
  return totals;
}

schema::StatisticsT DaemonParts::statistics_for(uid_t user) const {
  const bool sees_all = Policy::is_administrator(user);
  cache::Counters shown = totals();
  // Only an administrator sees the reasons, which are counted as "COUNTER.REASON", over all users.
  if (!sees_all) std::erase_if(shown, [](const auto& row) { return contains(row.first, "."); });
  schema::StatisticsT statistics;
  statistics.counters = list_of(shown);
  statistics.sandbox = std::make_unique<schema::ServiceT>(executors.sandbox_state());
  statistics.farm = std::make_unique<schema::ServiceT>(executors.farm_state());
  statistics.http = std::make_unique<schema::ServiceT>(http_state);
  if (!policy.is_system()) return statistics;

  std::vector<uid_t> users{user};
  if (sees_all) std::ranges::remove_copy(stats.users(), std::back_inserter(users), user);
  for (const uid_t each : users) {
    cache::Counters counters = stats.totals(each);
    counters.merge(async_store.gauges(each));
    counters.merge(build_gauges(each));
    schema::UserCountersT& row = add_row(statistics.users);
    row.user = each;
    row.counters = list_of(counters);
  }
  return statistics;
}

}  // namespace kiln::daemon
