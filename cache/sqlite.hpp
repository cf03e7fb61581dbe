// SQLite, with ownership and exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/digest.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace kiln::cache::sqlite {

/// The files are at fault, and not the machine: trying again will not help.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Database {
 public:
  explicit Database(const std::string& path);

  void execute(const std::string& script) const;
  /// Whether anything done with it has thrown Damaged.
  [[nodiscard]] bool has_met_damage() const { return has_met_damage_; }

 private:
  friend class Statement;
  friend class Transaction;
  int check(int code) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  mutable bool has_met_damage_ = false;
};

/// Bytes to be kept whole. Text is cut to `max_text`.
struct Blob {
  std::string_view bytes;
};
inline constexpr size_t max_text = 500;

class Statement {
 public:
  Statement(const Database& database, const std::string& sql);

  /// Starts it afresh, with these parameters.
  template <class... Values>
  Statement& set(const Values&... values) {
    reset();
    int index = 0;
    (bind(++index, values), ...);
    return *this;
  }

  template <class... Values>
  void run(const Values&... values) {
    set(values...).next_row();
  }

  /// Reads the next row's first columns, if there is one.
  template <class... Values>
  bool next_row(Values&... values) {
    if (!step()) return false;
    [[maybe_unused]] int column = 0;
    (read(column++, values), ...);
    return true;
  }

 private:
  void reset();
  bool step();
  void bind(int index, uint64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, const Digest& digest);
  void bind(int index, Blob blob);
  void read(int column, uint64_t& value);
  void read(int column, std::string& bytes);
  void read(int column, Digest& digest);

  const Database* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

/// Abandoned unless committed.
class Transaction {
 public:
  explicit Transaction(const Database& database);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit() { database_.execute("COMMIT"); }

 private:
  const Database& database_;
};

}  // namespace kiln::cache::sqlite
