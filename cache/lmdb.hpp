// LMDB, with ownership and exceptions.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

struct MDB_env;
struct MDB_txn;

namespace kiln::cache::lmdb {

/// The file is not a sound database.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Table = unsigned;

class Database {
 public:
  /// A crash may undo the last commit. Unless `synced`, it may also damage the file.
  Database(const std::string& path, size_t capacity, bool synced);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  /// Whether any use of it has thrown Damaged.
  [[nodiscard]] bool is_damaged() const { return is_damaged_; }

 private:
  friend class Transaction;
  MDB_env* handle_ = nullptr;
  mutable std::atomic<bool> is_damaged_ = false;
};

/// LMDB trusts its file, so damage can crash it. A signal handler may ask this, to know whether
/// that is what happened.
bool is_in_use_by_this_thread();

/// Makes that true while it lives.
struct Visit {
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();
};

enum class Access { read, write };

/// Abandoned unless committed. Views stay valid until it next writes, or ends.
class Transaction {
 public:
  Transaction(const Database& database, Access access);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  Table open(const char* name);
  [[nodiscard]] std::optional<std::string_view> get(Table table, std::string_view key) const;
  /// Visits the rows whose key starts with `prefix`, in order, while `visit` returns true.
  void scan(Table table, std::string_view prefix,
            const std::function<bool(std::string_view key, std::string_view value)>& visit) const;
  void put(Table table, std::string_view key, std::string_view value);
  void erase(Table table, std::string_view key);
  void commit();

 private:
  /// False for MDB_NOTFOUND.
  bool check(int code, std::string_view operation) const;

  const Database& database_;
  const Visit visit_;
  MDB_txn* handle_ = nullptr;
};

}  // namespace kiln::cache::lmdb
