// Counts what happens, and writes it to the ledger a little later.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "cache/ledger.hpp"
#include "daemon/build.hpp"
#include "daemon/workers.hpp"

namespace kiln::daemon {

class Accounts {
 public:
  Accounts(cache::Ledger& ledger, Workers& workers);

  void count(uid_t user, std::string_view counter, uint64_t amount = 1);
  /// Counts one under "COUNTER", and one under "COUNTER.REASON".
  void count_reason(uid_t user, std::string_view counter, std::string_view reason);
  /// Counts, logs and records a run of a compiler. `cause` is why no entry served.
  void record(const Build& build, std::string cause);
  void flush();

  /// Over all time, for one user or for all. The standard counters are there even when they are
  /// zero.
  [[nodiscard]] cache::Counters totals(std::optional<uid_t> user = std::nullopt) const;
  [[nodiscard]] std::vector<uid_t> users() const;

 private:
  cache::Ledger& ledger_;
  Workers& workers_;
  cache::CountersByUser counters_;
  std::vector<cache::BuildRecord> unwritten_;
  bool changed_ = false;
};

}  // namespace kiln::daemon
