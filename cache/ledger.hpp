// Who compiled what, why and at what cost. No hit reads it or waits for it.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <span>
#include <string>

#include "cache/entry.hpp"
#include "cache/store_directory.hpp"
#include "schema/protocol_generated.h"

struct sqlite3;

namespace kiln::cache {

struct BuildRecord {
  Time finished;
  uid_t user;
  Digest key;
  std::string signature;
  std::string compiler;
  std::string cause;
  std::string result;
  uint64_t milliseconds;
  uint64_t peak_memory;
};

struct TagRecord {
  uid_t user;
  std::string tag;
  schema::TagUseT use;
};

using Counters = std::map<std::string, uint64_t, std::less<>>;
using CountersByUser = std::map<uid_t, Counters>;

/// For one thread at a time.
class Ledger {
 public:
  /// Brings the database up to date. One that is damaged is set aside; one from a newer version is
  /// an error. Only the last `max_builds` builds are kept, and as many of each user's tag records.
  explicit Ledger(const StoreDirectory& directory, uint64_t max_builds = 50'000);

  [[nodiscard]] const CountersByUser& counters_at_start() const { return counters_at_start_; }

  /// Adds the builds and sets the counters, in one transaction.
  void write(std::span<const BuildRecord> builds, const CountersByUser& counters);
  /// Adds each record's counts to those that its request already has under its tag.
  void write(std::span<const TagRecord> records);
  [[nodiscard]] std::vector<schema::TagUseT> read_tag(uid_t user, const std::string& tag) const;

 private:
  void open(const std::string& path);

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  uint64_t max_builds_;
  CountersByUser counters_at_start_;
};

}  // namespace kiln::cache
