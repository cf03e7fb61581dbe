#include "cache/sqlite.hpp"

#include <sqlite3.h>

#include "base/error.hpp"

namespace kiln::cache::sqlite {
namespace {

bool is_damage(int extended_code) {
  switch (extended_code) {
    case SQLITE_NOTADB:
    case SQLITE_IOERR_SHORT_READ:  // The write-ahead log has lost pages.
    case SQLITE_ERROR:             // The statements are fixed, so it is the tables that differ.
      return true;
    default: return (extended_code & 0xff) == SQLITE_CORRUPT;
  }
}

/// SQLite would report it just as it does a file that this user may not write, which is not damage.
/// It is read through SQLite's own descriptor, since closing another would drop SQLite's locks.
bool header_forbids_writing(sqlite3* database) {
  constexpr int write_version_offset = 18;
  sqlite3_file* file = nullptr;
  sqlite3_file_control(database, "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file));
  uint8_t version = 0;
  if (file->pMethods != nullptr) file->pMethods->xRead(file, &version, 1, write_version_offset);
  return version > 2;
}

/// SQLite takes a null pointer for NULL, and an empty view may have one.
const char* start_of(std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); }

}  // namespace

Database::Database(const std::string& path) : handle_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int code = sqlite3_open(path.c_str(), &opened);
  handle_.reset(opened);
  check(code);
  if (header_forbids_writing(opened)) throw Damaged("the ledger's header is damaged");
  sqlite3_busy_timeout(opened, 1000);
}

int Database::check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return code;
  const int extended_code = sqlite3_extended_errcode(handle_.get());
  const std::string message = concat("cannot use the ledger: ", sqlite3_errmsg(handle_.get()),
                                     " (SQLite code ", extended_code, ')');
  if (!is_damage(extended_code)) fail(message);
  has_met_damage_ = true;
  throw Damaged(message);
}

void Database::execute(const std::string& script) const {
  check(sqlite3_exec(handle_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

Statement::Statement(const Database& database, const std::string& sql)
    : database_(&database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  database.check(sqlite3_prepare_v2(database.handle_.get(), sql.c_str(), -1, &prepared, nullptr));
  handle_.reset(prepared);
}

void Statement::reset() { sqlite3_reset(handle_.get()); }

bool Statement::step() { return database_->check(sqlite3_step(handle_.get())) == SQLITE_ROW; }

void Statement::bind(int index, uint64_t value) { sqlite3_bind_int64(handle_.get(), index, value); }

void Statement::bind(int index, std::string_view text) {
  sqlite3_bind_text(handle_.get(), index, start_of(text), std::min(text.size(), max_text),
                    SQLITE_TRANSIENT);
}

void Statement::bind(int index, const Digest& digest) { bind(index, digest.hex()); }

void Statement::bind(int index, Blob blob) {
  sqlite3_bind_blob(handle_.get(), index, start_of(blob.bytes), blob.bytes.size(),
                    SQLITE_TRANSIENT);
}

void Statement::read(int column, uint64_t& value) {
  value = sqlite3_column_int64(handle_.get(), column);
}

void Statement::read(int column, std::string& bytes) {
  const auto* start = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  bytes.assign(start, start + sqlite3_column_bytes(handle_.get(), column));
}

void Statement::read(int column, Digest& digest) {
  std::string hex;
  read(column, hex);
  digest = Digest::from_hex(hex).value_or(Digest{});
}

Transaction::Transaction(const Database& database) : database_(database) {
  database.execute("BEGIN");
}

Transaction::~Transaction() {
  sqlite3* handle = database_.handle_.get();
  if (sqlite3_get_autocommit(handle) == 0)
    sqlite3_exec(handle, "ROLLBACK", nullptr, nullptr, nullptr);
}

}  // namespace kiln::cache::sqlite
