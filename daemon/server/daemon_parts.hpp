// The parts that make up a daemon, short of its sockets and threads.
#pragma once

#include "daemon/admin/store_caps.hpp"
#include "daemon/exec/executors.hpp"
#include "daemon/server/client_tiers.hpp"
#include "daemon/server/stat_caches.hpp"
#include "daemon/server/watched_paths.hpp"

namespace kiln::daemon {

/// Appends an empty row to a message's vector of tables.
template <class Row>
Row& add_row(std::vector<std::unique_ptr<Row>>& rows) {
  return *rows.emplace_back(std::make_unique<Row>());
}

/// The Done message that ends an answer. An empty `error` means success.
std::string encode_done(const cache::Counters& counters, const std::string& error = "");

class DaemonParts {
 public:
  /// `secrets` are the daemon's own files, which no sandbox may show.
  DaemonParts(const Settings& chosen, DaemonKind kind, std::vector<std::string> secrets,
              cache::Store& its_store, cache::Ledger& ledger, BackgroundThreads& its_threads);

  /// Throws, and changes nothing, if the settings are invalid.
  void reconfigure(const Settings& chosen);
  /// An on-demand daemon uses the longest times that any of its clients has asked for.
  void raise_times_for_client(Duration stall_timeout, Duration failure_lifetime);
  /// These two change the store's caps. See StoreCaps.
  void raise_caps_for_client(const ClientCaps& client);
  void resize(uint64_t max_size, uint64_t max_entries);

  /// The tier for a client that gives these TierSettings, which may be empty. Null for none.
  std::shared_ptr<tier::ClientTier> tier_for(const Peer& peer, std::string_view encoded_settings);
  /// What the builds of a client with these settings may use. It is empty, and so stands for the
  /// daemon's own capacity, unless the daemon was started by whichever job came first.
  [[nodiscard]] Allocation allocation_for(const Peer& peer, uint64_t jobs,
                                          uint64_t memory_budget) const;
  /// Whether an on-demand daemon should leave, so that this client starts one with wider limits.
  [[nodiscard]] bool should_make_way_for(const Peer& peer);

  /// Whether a read or write of the store has been running for longer than `stall_timeout`.
  [[nodiscard]] bool is_disk_stalled() const {
    return threads.longest_disk_work() > settings.stall_timeout;
  }

  /// The counters and gauges, over all users.
  [[nodiscard]] cache::Counters totals() const;
  /// The totals, and as much more as this user may see.
  [[nodiscard]] schema::StatisticsT statistics_for(uid_t user) const;

  cache::Store& store;
  BackgroundThreads& threads;
  StoreCaps caps;
  Settings settings;
  Policy policy;
  StatCaches stat_caches;
  WatchedPaths watched_paths;
  StatsRecorder stats;
  AsyncStore async_store;
  ClientTiers tiers;
  Scheduler scheduler;
  Scheduler farm_scheduler;
  ActionCache action_cache;
  Executors executors;
  /// Each of a user's streaming requests holds a copy of the pointer, so its use count limits them.
  std::map<uid_t, std::shared_ptr<void>> streaming_counts;
  schema::ServiceT http_state;

 private:
  void apply_caps();
  /// How many builds are in each state now: one user's, or all.
  [[nodiscard]] cache::Counters build_gauges(std::optional<uid_t> user) const;

  DaemonKind kind_;
  std::vector<std::string> secrets_;
};

}  // namespace kiln::daemon
