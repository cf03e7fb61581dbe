#include "cache/ledger.hpp"

#include <array>
#include <set>

#include <sqlite3.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "schema/codec.hpp"

namespace kiln::cache {
namespace {

/// The database's user_version says how many of these it has had.
constexpr auto migrations = std::to_array<const char*>({
#include "schema/migrations.inc"
});

constexpr std::string_view file_name = "ledger.sqlite";
constexpr size_t max_text = 500;

struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

int check(sqlite3* database, int code) {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return code;
  const std::string message = concat("cannot use the ledger: ", sqlite3_errmsg(database));
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) throw Damaged(message);
  fail(message);
}

void execute(sqlite3* database, const std::string& script) {
  check(database, sqlite3_exec(database, script.c_str(), nullptr, nullptr, nullptr));
}

class Statement {
 public:
  Statement(sqlite3* database, const char* sql) : database_(database) {
    check(database, sqlite3_prepare_v2(database, sql, -1, &handle_, nullptr));
  }
  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  ~Statement() { sqlite3_finalize(handle_); }

  template <class... Values>
  void set(const Values&... values) {
    int index = 0;
    (bind(++index, values), ...);
  }

  template <class... Values>
  void run(const Values&... values) {
    set(values...);
    next_row();
    sqlite3_reset(handle_);
  }

  bool next_row() { return check(database_, sqlite3_step(handle_)) == SQLITE_ROW; }
  uint64_t number(int column) { return sqlite3_column_int64(handle_, column); }
  std::string text(int column) {
    const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(handle_, column));
    return bytes == nullptr ? "" : bytes;
  }

 private:
  void bind(int index, uint64_t value) { sqlite3_bind_int64(handle_, index, value); }
  /// The text must last until the statement has run.
  void bind(int index, const std::string& value) {
    sqlite3_bind_text(handle_, index, value.data(), std::min(value.size(), max_text), nullptr);
  }

  sqlite3* database_;
  sqlite3_stmt* handle_ = nullptr;
};

class Transaction {
 public:
  explicit Transaction(sqlite3* database) : database_(database) { execute(database, "BEGIN"); }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (sqlite3_get_autocommit(database_) == 0) {
      sqlite3_exec(database_, "ROLLBACK", nullptr, nullptr, nullptr);
    }
  }

  void commit() { execute(database_, "COMMIT"); }

 private:
  sqlite3* database_;
};

uint64_t version_of(sqlite3* database) {
  Statement query(database, "PRAGMA user_version");
  return query.next_row() ? query.number(0) : 0;
}

}  // namespace

Ledger::Ledger(const StoreDirectory& directory, uint64_t max_builds)
    : database_(nullptr, sqlite3_close), max_builds_(max_builds) {
  try {
    open(directory / file_name);
  } catch (const Damaged&) {
    database_.reset();
    directory.set_aside(file_name);
    for (const char* suffix : {"-wal", "-shm"}) remove_tree(directory / concat(file_name, suffix));
    open(directory / file_name);
  }
}

void Ledger::open(const std::string& path) {
  sqlite3* database = nullptr;
  const int code = sqlite3_open(path.c_str(), &database);
  database_.reset(database);
  check(database, code);
  sqlite3_busy_timeout(database, 1000);

  uint64_t version = version_of(database);
  if (version > migrations.size()) {
    fail("the ledger ", path, " has schema ", version, ", from a newer version of Kiln. This one ",
         "knows schema ", migrations.size(), ". Upgrade Kiln, or choose another directory");
  }
  execute(database, "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL");
  for (; version < migrations.size(); ++version) {
    Transaction transaction(database);
    execute(database, concat(migrations[version], "PRAGMA user_version = ", version + 1));
    transaction.commit();
  }

  counters_at_start_.clear();
  for (Statement query(database, "SELECT uid, name, value FROM counters"); query.next_row();) {
    counters_at_start_[query.number(0)][query.text(1)] = query.number(2);
  }
}

void Ledger::write(std::span<const BuildRecord> builds, const CountersByUser& counters) {
  sqlite3* database = database_.get();
  Transaction transaction(database);
  Statement add(database,
                "INSERT INTO builds (finished, uid, key, signature, compiler, cause, result, "
                "milliseconds, peak_memory) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const BuildRecord& build : builds) {
    add.run(build.finished, build.user, build.key.hex(), build.signature, build.compiler,
            build.cause, build.result, build.milliseconds, build.peak_memory);
  }
  Statement(database, "DELETE FROM builds WHERE id <= (SELECT max(id) FROM builds) - ?")
      .run(max_builds_);
  Statement set(database, "INSERT OR REPLACE INTO counters (uid, name, value) VALUES (?, ?, ?)");
  for (const auto& [user, values] : counters) {
    for (const auto& [name, value] : values) set.run(user, name, value);
  }
  transaction.commit();
}

void Ledger::write(std::span<const TagRecord> records) {
  sqlite3* database = database_.get();
  Transaction transaction(database);
  Statement add(
      database,
      "INSERT INTO tag_uses (uid, tag, key, trace, signature, compiler, hits, joined, compiles, "
      "uncached, "
      "failures, build_ms, saved_ms, detail) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
      "ON CONFLICT DO UPDATE SET hits = hits + excluded.hits, joined = joined + excluded.joined, "
      "compiles = compiles + excluded.compiles, uncached = uncached + excluded.uncached, "
      "failures = failures + excluded.failures, build_ms = build_ms + excluded.build_ms, "
      "saved_ms = saved_ms + excluded.saved_ms, detail = excluded.detail");
  auto bounded = [](uint64_t milliseconds) { return std::min<uint64_t>(milliseconds, UINT32_MAX); };
  std::set<uid_t> users;
  for (const auto& [user, tag, use] : records) {
    users.insert(user);
    add.run(user, tag, schema::hash_cast<Digest>(use.key).hex(),
            schema::hash_cast<Digest>(use.trace).hex(), use.signature, use.compiler, use.hits,
            use.joined, use.compiles, use.uncached, use.failures, bounded(use.build_ms),
            bounded(use.saved_ms), use.detail);
  }
  Statement trim(database,
                 "DELETE FROM tag_uses WHERE uid = ?1 AND id <= "
                 "(SELECT id FROM tag_uses WHERE uid = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)");
  for (const uid_t user : users) trim.run(user, max_builds_);
  transaction.commit();
}

std::vector<schema::TagUseT> Ledger::read_tag(uid_t user, const std::string& tag) const {
  Statement query(database_.get(),
                  "SELECT key, trace, signature, compiler, detail, hits, joined, compiles, "
                  "uncached, failures, build_ms, "
                  "saved_ms FROM tag_uses WHERE uid = ? AND tag = ? ORDER BY id");
  std::vector<schema::TagUseT> uses;
  for (query.set(user, tag); query.next_row();) {
    schema::TagUseT& use = uses.emplace_back();
    int column = 0;
    for (schema::Hash* hash : {&use.key, &use.trace}) {
      *hash = schema::hash_cast(Digest::from_hex(query.text(column++)).value_or(Digest{}));
    }
    for (std::string* text : {&use.signature, &use.compiler, &use.detail})
      *text = query.text(column++);
    for (uint64_t* count : {&use.hits, &use.joined, &use.compiles, &use.uncached, &use.failures,
                            &use.build_ms, &use.saved_ms}) {
      *count = query.number(column++);
    }
  }
  return uses;
}

}  // namespace kiln::cache
