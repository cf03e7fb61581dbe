// The ledger: who built what, why and at what cost. No hit reads it or waits for it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/ledger/ledger_file.hpp"
#include "cache/store/entry.hpp"
#include "schema/inspection_generated.h"
#include "schema/protocol_generated.h"

namespace kiln::cache {

/// Why a request rejected the first entry that it was offered. Empty if it was offered none.
struct MissCause {
  std::string text{};
  std::string path{};                       ///< The file that differed, if one did.
  Digest trace{};                           ///< The rejected entry's trace.
  std::optional<schema::MissCause> kind{};  ///< If the cause is that the trace did not hold.
};

struct BuildRecord {
  Time finished = 0;
  uid_t user = 0;
  EntryId id{};  ///< Has the key in the caller's own scope. The trace is zero if there was none.
  std::string label{};
  std::string tool{};
  MissCause cause{};
  std::string result{};  ///< In words, such as "built".
  uint64_t milliseconds = 0;
  uint64_t peak_memory = 0;
  std::string uncached{};  ///< Why it could not be cached, if so.
  bool failed = false;
  bool redirect = false;
  bool cacheable = false;
  schema::Reason reason{};  ///< The kind of `uncached`.
};

struct RequestRecord {
  Time seen = 0;
  uid_t user = 0;
  EntryId id{};
  std::string recipe{};
};

/// What last happened to a key: a removal, or an earlier build.
struct PreviousResult {
  Time time = 0;
  Digest trace{};
  schema::PreviousResult kind{};
  std::string detail{};
};

struct TagRecord {
  uid_t user;
  std::string tag;
  schema::TagUseT use;
};

struct TagBatch {
  std::vector<TagRecord> records{};
  /// For each user's tag, how many more records there was no room for.
  std::map<std::pair<uid_t, std::string>, uint64_t> dropped{};
};

struct Tag {
  std::vector<schema::TagUseT> uses;  ///< In the order of their first use.
  uint64_t forgotten = 0;  ///< How many more uses there were, which are no longer recorded.
};

/// Whether a user's tag is pinned.
using PinnedTest = std::function<bool(uid_t, const std::string&)>;

/// What has happened since the ledger was last written.
struct Events {
  std::vector<BuildRecord> builds{};
  std::vector<RequestRecord> requests{};
  std::vector<Removal> removals{};
};

using Counters = std::map<std::string, uint64_t, std::less<>>;
using CountersByUser = std::map<uid_t, Counters>;

/// For one thread at a time.
class Ledger {
 public:
  /// Migrates the database, and repairs it if damaged. Throws if it is from a newer version. It
  /// keeps the last `max_builds` builds, as many removals, and a tenth as many requests per user.
  explicit Ledger(const StoreDirectory& directory, uint64_t max_builds = 50'000);

  [[nodiscard]] const CountersByUser& counters_at_start() const { return counters_at_start_; }

  /// Adds the events and sets the counters, in one transaction.
  void write(const Events& events, const CountersByUser& counters);
  /// Adds each record's counts to those that its request already has under its tag. If that
  /// fails, the records go with the next batch.
  ///
  /// Past `max_builds` records, a user's least recently used tags are forgotten whole, other than
  /// those that are pinned or in this batch. Past twenty times that, so are the oldest records.
  void write(TagBatch batch, const PinnedTest& is_pinned);
  /// Marks as superseded the tag's records that were last written in `batch` or before.
  void supersede(uid_t user, const std::string& tag, uint64_t batch);

  /// Throws while there are records that could not be written.
  [[nodiscard]] Tag read_tag(uid_t user, const std::string& tag) const;
  [[nodiscard]] uint64_t last_batch(uid_t user) const;
  [[nodiscard]] bool has_unwritten_tags() const { return !unwritten_.records.empty(); }
  /// The user's builds, latest first, whose id begins with `name` or whose signature contains it.
  [[nodiscard]] std::vector<BuildRecord> read_builds(uid_t user, std::string_view name,
                                                     uint64_t count) const;
  /// The last event for the build's key before the build: under its trace, or else under any.
  [[nodiscard]] PreviousResult previous_result_of(const BuildRecord& build) const;
  /// The user's next page of requests. `position` starts at zero, and is advanced.
  [[nodiscard]] std::vector<RequestRecord> read_requests(uid_t user, uint64_t& position) const;

  void release_memory() { database().release_memory(); }
  [[nodiscard]] LedgerFile& file() { return file_; }

 private:
  [[nodiscard]] const sqlite::Database& database() const { return file_.database(); }
  /// Runs `work`. If that meets damage, repairs the ledger and runs it again.
  void with_repair(const std::function<void()>& work);
  void transact(const std::function<void()>& work);
  void write_tags(const PinnedTest& is_pinned);
  void forget_tags(uid_t user, const PinnedTest& is_pinned);

  const StoreDirectory& directory_;
  mutable LedgerFile file_;
  TagBatch unwritten_;
  uint64_t max_builds_;
  CountersByUser counters_at_start_;
};

}  // namespace kiln::cache
