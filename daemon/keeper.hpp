// The store, as the daemon's thread sees it: look-ups answer at once, and all that could wait for
// the disk happens on a worker.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "base/settings.hpp"
#include "cache/hot_set.hpp"
#include "cache/store.hpp"
#include "daemon/accounts.hpp"
#include "schema/build_generated.h"

namespace kiln::daemon {

/// A finished run, checked for form. Whoever ran the compiler, it comes to the store as this.
struct Build {
  uid_t user;
  Digest key;
  std::string signature;
  std::string compiler;
  std::string recipe;
  schema::OutcomeT outcome;  ///< Less the trace and the report, which are in the parcel.
  cache::Parcel parcel;
  bool failed;
  bool redirect;
};

class Keeper {
 public:
  Keeper(cache::Store& store, Accounts& accounts, Workers& workers, const Settings& settings);

  /// None, if the index cannot be read.
  [[nodiscard]] std::vector<cache::Entry> find(const Digest& key) const;
  /// Complete if all of it is in memory.
  cache::Parcel peek(const cache::Entry& entry) { return hot_.find(entry); }
  /// Completes the parcel from disk. If it stays incomplete, a damaged entry has been removed.
  void load(uid_t user, const cache::Entry& entry, std::function<void(const cache::Parcel&)> then);
  void note_use(const cache::EntryId& id) { uses_[id] = cache::now(); }

  /// Stores a cacheable build; a failure, though, only once it has repeated.
  void publish(const std::shared_ptr<const Build>& build, std::function<void()> then);

  /// Writes down which entries were used.
  void flush();
  /// Evicts down to the caps and sweeps orphans, in small steps between other writes.
  void start_tidying();
  void stop_tidying() { tidying_ = false; }
  /// Gives back memory that the next request can do without.
  void rest() const;

  [[nodiscard]] cache::Counters gauges() const;

 private:
  bool has_repeated(const Build& build);
  void tidy(unsigned shard);

  cache::Store& store_;
  Accounts& accounts_;
  Workers& workers_;
  const Settings& settings_;
  cache::HotSet hot_;
  std::map<cache::EntryId, cache::Time> uses_;
  std::map<cache::EntryId, Digest> failures_;
  bool tidying_ = false;
};

}  // namespace kiln::daemon
