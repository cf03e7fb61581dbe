#include "cache/ledger.hpp"

#include <array>

#include <sqlite3.h>

#include "base/error.hpp"
#include "base/files.hpp"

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
  void run(const Values&... values) {
    int index = 0;
    (bind(++index, values), ...);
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
  /// The text must outlive run().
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

}  // namespace kiln::cache
