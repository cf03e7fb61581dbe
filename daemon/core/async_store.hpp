// The store, as the daemon's thread sees it: look-ups answer at once, and all that could wait for
// the disk happens on a background thread.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "base/settings.hpp"
#include "cache/store/memory_cache.hpp"
#include "cache/store/store.hpp"
#include "daemon/core/policy.hpp"
#include "daemon/stats/stats_recorder.hpp"

namespace kiln::daemon {

class AsyncStore {
 public:
  AsyncStore(cache::Store& store, StatsRecorder& stats, BackgroundThreads& threads,
             const Settings& settings, const Policy& policy);
  /// Takes in changed settings, and evicts down to the caps.
  void reconfigure();
  /// Gives the store the policy's caps, and saves `record` (see StoreCaps) for the next daemon.
  void set_caps(std::string record);

  /// The key's entries that `user` may be served; none, if the index cannot be read.
  [[nodiscard]] std::vector<cache::Entry> find(const Digest& key, uid_t user);
  /// The parts of the entry's result that are in memory, which may be all of them.
  cache::ActionResult peek(const cache::Entry& entry) { return memory_.find(entry); }
  using LoadHandler = std::function<void(const cache::ActionResult&)>;
  /// Reads the rest from disk, once for all who ask meanwhile. The result stays incomplete if the
  /// entry was damaged or evicted. `large` is for an output that is too large to be kept in memory.
  void load(uid_t user, const cache::Entry& entry, cache::LargeOutput large, LoadHandler loaded);
  void note_use(const cache::EntryId& id) { uses_[id] = cache::now(); }

  /// Stores a cacheable build, but a failure only once it has repeated. Users' writes take turns.
  void publish(const std::shared_ptr<const Build>& build, std::function<void()> then);

  /// Records which entries were used, and tells the stats recorder which were removed.
  void flush();
  /// Logs and counts the damage that the store has met.
  void report_damage();
  /// Evicts down to the caps, sweeps orphans and checks the store's records, in small steps between
  /// other writes.
  void start_maintenance();
  void stop_maintenance() { is_stopping_ = true; }
  /// Gives back memory that the next request can do without.
  void release_memory() const;

  [[nodiscard]] cache::Counters gauges() const;
  [[nodiscard]] cache::Counters gauges(uid_t user) const;

 private:
  struct Write {
    std::shared_ptr<const Build> build;
    std::function<void()> then;
  };

  bool has_repeated(const Build& build);
  void write_next(uid_t user);
  void note_unstored(const Build& build);
  void trim(std::function<void()> then);
  void sweep(unsigned shard);

  cache::Store& store_;
  StatsRecorder& stats_;
  BackgroundThreads& threads_;
  const Settings& settings_;
  const Policy& policy_;
  cache::MemoryCache memory_;
  /// What find() has read from the index since the store last changed.
  std::unordered_map<Digest, std::vector<cache::Entry>> found_;
  uint64_t found_version_ = 0;
  /// Who waits for each entry that is being read, in each form.
  std::map<std::pair<cache::EntryId, cache::LargeOutput>, std::vector<LoadHandler>> loads_;
  std::map<cache::EntryId, cache::Time> uses_;
  std::map<std::pair<uid_t, cache::EntryId>, Digest> failures_;
  std::map<uid_t, std::deque<Write>> writes_;  ///< The first of each user's is under way.
  bool is_sweeping_ = false;
  bool is_stopping_ = false;
};

}  // namespace kiln::daemon
