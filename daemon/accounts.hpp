// Counts what happens, and writes it to the ledger a little later.
#pragma once

#include <string_view>
#include <vector>

#include "cache/ledger.hpp"
#include "daemon/workers.hpp"

namespace kiln::daemon {

class Accounts {
 public:
  Accounts(cache::Ledger& ledger, Workers& workers);

  void count(uid_t user, std::string_view counter, uint64_t amount = 1);
  /// Counts a build that was not cached, in all and under its reason.
  void count_uncached(uid_t user, std::string_view reason);
  void record(cache::BuildRecord build);
  void flush();

  /// Over all users and all time. The standard counters are there even when they are zero.
  [[nodiscard]] cache::Counters totals() const;

 private:
  cache::Ledger& ledger_;
  Workers& workers_;
  cache::CountersByUser counters_;
  std::vector<cache::BuildRecord> unwritten_;
  bool changed_ = false;
};

}  // namespace kiln::daemon
