#include "cache/ledger.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "schema/codec.hpp"

namespace kiln::cache {
namespace {

using sqlite::Statement;
using sqlite::Transaction;

/// The database's user_version says how many of these it has had.
constexpr auto migrations = std::to_array<const char*>({
#include "schema/migrations.inc"
});

constexpr std::string_view file_name = "ledger.sqlite";

void keep_latest(const sqlite::Database& database, std::string_view table, uint64_t count) {
  Statement(database,
            concat("DELETE FROM ", table, " WHERE id <= (SELECT max(id) FROM ", table, ") - ?"))
      .run(count);
}

/// For each user who has one of the records.
template <class Records>
void keep_latest(const sqlite::Database& database, std::string_view table, uint64_t count,
                 const Records& records) {
  std::set<uid_t> users;
  for (const auto& record : records) users.insert(record.user);
  Statement trim(database,
                 concat("DELETE FROM ", table, " WHERE uid = ?1 AND id <= (SELECT id FROM ", table,
                        " WHERE uid = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)"));
  for (const uid_t user : users) trim.run(user, count);
}

uint64_t version_of(const sqlite::Database& database) {
  uint64_t version = 0;
  Statement(database, "PRAGMA user_version").next_row(version);
  if (version > UINT8_MAX) throw sqlite::Damaged("the ledger's version is damaged");
  return version;
}

sqlite::Database open_and_migrate(const std::string& path) {
  sqlite::Database database(path);
  uint64_t version = version_of(database);
  if (version > migrations.size()) {
    fail("the ledger ", path, " has schema ", version, ", from a newer version of Kiln. This one ",
         "knows schema ", migrations.size(), ". Upgrade Kiln, choose another directory, or move ",
         "that file away");
  }
  database.execute("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL");
  for (; version < migrations.size(); ++version) {
    Transaction transaction(database);
    database.execute(concat(migrations[version], "PRAGMA user_version = ", version + 1));
    transaction.commit();
  }
  return database;
}

std::set<std::string> columns_of(const sqlite::Database& database) {
  Statement query(database,
                  "SELECT printf('%s %s %s %d %d', t.name, c.name, c.type, c.[notnull], c.pk) "
                  "FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'");
  std::set<std::string> columns;
  for (std::string column; query.next_row(column);) columns.insert(column);
  return columns;
}

CountersByUser read_counters(const sqlite::Database& database) {
  CountersByUser counters;
  Statement query(database, "SELECT uid, name, value FROM counters");
  std::string name;
  for (uint64_t user = 0, value = 0; query.next_row(user, name, value);)
    counters[user][name] = value;
  return counters;
}

}  // namespace

Ledger::Ledger(const StoreDirectory& directory, uint64_t max_builds)
    : directory_(directory), max_builds_(max_builds) {
  try {
    counters_at_start_ = read_counters(database());
  } catch (const sqlite::Damaged&) {
    start_afresh();
  }
}

const sqlite::Database& Ledger::database() const {
  if (!database_) database_ = open_and_migrate(directory_ / file_name);
  return *database_;
}

void Ledger::start_afresh() {
  database_.reset();
  directory_.set_aside(file_name);
  for (const char* suffix : {"-wal", "-shm"}) remove_tree(directory_ / concat(file_name, suffix));
  database_ = open_and_migrate(directory_ / file_name);
}

void Ledger::release_memory() { database().execute("PRAGMA shrink_memory"); }

bool Ledger::is_sound() const try {
  if (database().has_met_damage()) return false;
  // A connection of its own, since the usual one remembers pages as they were.
  const sqlite::Database on_disk(directory_ / file_name);
  std::string verdict;
  Statement(on_disk, "PRAGMA integrity_check(1)").next_row(verdict);
  return verdict == "ok" && version_of(on_disk) == migrations.size() &&
         std::ranges::includes(columns_of(on_disk), columns_of(open_and_migrate(":memory:")));
} catch (const sqlite::Damaged&) {
  return false;
}

void Ledger::write(const Events& events, const CountersByUser& counters) {
  Transaction transaction(database());
  Statement add(
      database(),
      "INSERT INTO builds (finished, uid, key, trace, signature, compiler, cause, result, "
      "milliseconds, peak_memory, uncached, rival) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const BuildRecord& build : events.builds) {
    add.run(build.finished, build.user, build.id.key, build.id.trace, build.signature,
            build.compiler, build.cause, build.result, build.milliseconds, build.peak_memory,
            build.uncached, build.rival);
  }
  keep_latest(database(), "builds", max_builds_);

  add = Statement(
      database(),
      "INSERT OR IGNORE INTO requests (uid, key, trace, seen, recipe) VALUES (?, ?, ?, ?, ?)");
  for (const RequestRecord& request : events.requests)
    add.run(request.user, request.id.key, request.id.trace, request.seen,
            sqlite::Blob{request.recipe});
  keep_latest(database(), "requests", max_builds_ / 10, events.requests);

  add = Statement(database(), "INSERT INTO removals (time, key, trace, fate) VALUES (?, ?, ?, ?)");
  for (const auto& [id, time, fate] : events.removals) add.run(time, id.key, id.trace, fate);
  keep_latest(database(), "removals", max_builds_);

  add =
      Statement(database(), "INSERT OR REPLACE INTO counters (uid, name, value) VALUES (?, ?, ?)");
  for (const auto& [user, values] : counters) {
    for (const auto& [name, value] : values) add.run(user, name, value);
  }
  transaction.commit();
}

void Ledger::write(std::span<const TagRecord> records) {
  Transaction transaction(database());
  Statement add(
      database(),
      "INSERT INTO tag_uses (uid, tag, key, trace, signature, compiler, hits, joined, compiles, "
      "uncached, failures, build_ms, saved_ms, detail) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
      "ON CONFLICT DO UPDATE SET hits = hits + excluded.hits, joined = joined + excluded.joined, "
      "compiles = compiles + excluded.compiles, uncached = uncached + excluded.uncached, "
      "failures = failures + excluded.failures, build_ms = build_ms + excluded.build_ms, "
      "saved_ms = saved_ms + excluded.saved_ms, detail = excluded.detail");
  auto bounded = [](uint64_t milliseconds) { return std::min<uint64_t>(milliseconds, UINT32_MAX); };
  for (const auto& [user, tag, use] : records) {
    add.run(user, tag, schema::hash_cast<Digest>(use.key), schema::hash_cast<Digest>(use.trace),
            use.signature, use.compiler, use.hits, use.joined, use.compiles, use.uncached,
            use.failures, bounded(use.build_ms), bounded(use.saved_ms), use.detail);
  }
  keep_latest(database(), "tag_uses", max_builds_, records);
  transaction.commit();
}

std::vector<schema::TagUseT> Ledger::read_tag(uid_t user, const std::string& tag) const {
  Statement query(database(),
                  "SELECT key, trace, signature, compiler, detail, hits, joined, compiles, "
                  "uncached, failures, build_ms, saved_ms "
                  "FROM tag_uses WHERE uid = ? AND tag = ? ORDER BY id");
  query.set(user, tag);
  std::vector<schema::TagUseT> uses;
  EntryId id;
  for (schema::TagUseT use; query.next_row(
           id.key, id.trace, use.signature, use.compiler, use.detail, use.hits, use.joined,
           use.compiles, use.uncached, use.failures, use.build_ms, use.saved_ms);) {
    use.key = schema::hash_cast(id.key);
    use.trace = schema::hash_cast(id.trace);
    uses.push_back(use);
  }
  return uses;
}

std::vector<BuildRecord> Ledger::read_builds(uid_t user, std::string_view name,
                                             uint64_t count) const {
  Statement query(database(),
                  "SELECT finished, key, trace, signature, compiler, cause, result, milliseconds, "
                  "uncached, rival FROM builds WHERE uid = ? AND result != ? ORDER BY id DESC");
  query.set(user, redirected);
  std::vector<BuildRecord> builds;
  for (BuildRecord build{.user = user};
       builds.size() < count &&
       query.next_row(build.finished, build.id.key, build.id.trace, build.signature, build.compiler,
                      build.cause, build.result, build.milliseconds, build.uncached,
                      build.rival);) {
    if (answers_to(name, build.id, build.signature)) builds.push_back(build);
  }
  return builds;
}

std::optional<Precedent> Ledger::precedent_of(const BuildRecord& build) const {
  Statement query(
      database(),
      "SELECT * FROM (SELECT time, trace, 1 AS gone, fate FROM removals WHERE key = ?1 "
      "UNION ALL SELECT finished, trace, 0, result FROM builds WHERE key = ?1 AND uid = ?2) "
      "WHERE time < ?3 ORDER BY trace = ?4 DESC, time DESC, gone DESC LIMIT 1");
  query.set(build.id.key, build.user, build.finished, build.id.trace);
  Precedent precedent;
  uint64_t gone = 0;
  if (!query.next_row(precedent.time, precedent.trace, gone, precedent.outcome))
    return std::nullopt;
  precedent.is_removal = gone != 0;
  return precedent;
}

std::vector<RequestRecord> Ledger::read_requests(uid_t user, uint64_t& position) const {
  Statement query(database(),
                  "SELECT id, seen, key, trace, recipe FROM requests WHERE uid = ? AND id > ? "
                  "ORDER BY id LIMIT 100");
  query.set(user, position);
  std::vector<RequestRecord> requests;
  for (RequestRecord request{.user = user};
       query.next_row(position, request.seen, request.id.key, request.id.trace, request.recipe);)
    requests.push_back(request);
  return requests;
}

}  // namespace kiln::cache
