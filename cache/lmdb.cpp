#include "cache/lmdb.hpp"

#include <sys/mman.h>

#include <filesystem>
#include <memory>
#include <utility>

#include <lmdb.h>

#include "base/error.hpp"

namespace kiln::cache::lmdb {
namespace {

constinit thread_local int visits = 0;

bool check_code(int code, std::string_view operation) {
  if (code == MDB_SUCCESS || code == MDB_NOTFOUND) return code == MDB_SUCCESS;
  const std::string message = concat("cannot ", operation, " the index: ", mdb_strerror(code));
  // LMDB's own codes are negative. With one process and these tables, only damage leads to the
  // rest.
  const bool is_limit = code == MDB_MAP_FULL || code == MDB_READERS_FULL || code == MDB_TXN_FULL;
  if ((code < 0 && !is_limit) || code == EINVAL) throw Damaged(message);
  fail(message);
}

bool can_map(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED && munmap(start, bytes) == 0;
}

MDB_val value_of(std::string_view bytes) { return {bytes.size(), const_cast<char*>(bytes.data())}; }

std::string_view bytes_of(const MDB_val& value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

}  // namespace

bool is_in_use_by_this_thread() { return visits != 0; }
Visit::Visit() { ++visits; }
Visit::~Visit() { --visits; }

Database::Database(const std::string& path, size_t capacity, bool synced) {
  const Visit visit;
  MDB_env* created = nullptr;
  check_code(mdb_env_create(&created), "open");
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> owner(created, mdb_env_close);
  check_code(mdb_env_set_maxdbs(created, 8), "open");
  check_code(mdb_env_set_mapsize(created, capacity), "open");
  const unsigned flags =
      MDB_NOSUBDIR | MDB_NOTLS | MDB_NORDAHEAD | (synced ? MDB_NOMETASYNC : MDB_NOSYNC);
  const int code = mdb_env_open(created, path.c_str(), flags, 0600);
  if (code == ENOMEM && can_map(capacity)) throw Damaged("the index claims an impossible size");
  check_code(code, "open");

  // Reading a page past the end of a truncated file would be a SIGBUS.
  MDB_envinfo info{};
  MDB_stat statistics{};
  mdb_env_info(created, &info);
  mdb_env_stat(created, &statistics);
  if (std::filesystem::file_size(path) < (info.me_last_pgno + 1) * statistics.ms_psize) {
    throw Damaged("the index is truncated");
  }
  handle_ = owner.release();
}

Database::~Database() { mdb_env_close(handle_); }

Transaction::Transaction(const Database& database, Access access) : database_(database) {
  const unsigned flags = access == Access::read ? MDB_RDONLY : 0;
  check(mdb_txn_begin(database.handle_, nullptr, flags, &handle_), "use");
}

Transaction::~Transaction() {
  if (handle_ != nullptr) mdb_txn_abort(handle_);
}

bool Transaction::check(int code, std::string_view operation) const try {
  return check_code(code, operation);
} catch (const Damaged&) {
  database_.is_damaged_ = true;
  throw;
}

Table Transaction::open(const char* name) {
  MDB_dbi table = 0;
  check(mdb_dbi_open(handle_, name, MDB_CREATE, &table), "open");
  return table;
}

std::optional<std::string_view> Transaction::get(Table table, std::string_view key) const {
  MDB_val wanted = value_of(key);
  MDB_val found{};
  if (!check(mdb_get(handle_, table, &wanted, &found), "read")) return std::nullopt;
  return bytes_of(found);
}

void Transaction::scan(Table table, std::string_view prefix,
                       const std::function<bool(std::string_view, std::string_view)>& visit) const {
  MDB_cursor* cursor = nullptr;
  check(mdb_cursor_open(handle_, table, &cursor), "read");
  const std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)> owner(cursor, mdb_cursor_close);
  MDB_val key = value_of(prefix);
  MDB_val value{};
  for (MDB_cursor_op step = prefix.empty() ? MDB_FIRST : MDB_SET_RANGE;
       check(mdb_cursor_get(cursor, &key, &value, step), "read"); step = MDB_NEXT) {
    if (!bytes_of(key).starts_with(prefix) || !visit(bytes_of(key), bytes_of(value))) return;
  }
}

void Transaction::put(Table table, std::string_view key, std::string_view value) {
  MDB_val new_key = value_of(key);
  MDB_val new_value = value_of(value);
  check(mdb_put(handle_, table, &new_key, &new_value, 0), "write");
}

void Transaction::erase(Table table, std::string_view key) {
  MDB_val old_key = value_of(key);
  check(mdb_del(handle_, table, &old_key, nullptr), "write");
}

void Transaction::commit() { check(mdb_txn_commit(std::exchange(handle_, nullptr)), "write"); }

}  // namespace kiln::cache::lmdb
