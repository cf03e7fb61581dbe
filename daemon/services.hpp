// The parts that make up a daemon, short of its sockets and threads.
#pragma once

#include "daemon/broker.hpp"
#include "daemon/memos.hpp"

namespace kiln::daemon {

class Services {
 public:
  /// `secrets` are the daemon's own files, which no sandbox may show.
  Services(const Settings& chosen, bool system, std::vector<std::string> secrets,
           cache::Store& store, cache::Ledger& ledger, Workers& workers);

  /// Throws, and changes nothing, if the settings will not do.
  void reconfigure(const Settings& chosen);

  /// The totals, and as much more as this user may see.
  [[nodiscard]] schema::StatisticsT statistics_for(uid_t user) const;

  Settings settings;
  Policy policy;
  Memos memos;
  Accounts accounts;
  Keeper keeper;
  Scheduler scheduler;
  Workshop workshop;
  Broker broker;

 private:
  std::vector<std::string> secrets_;
};

}  // namespace kiln::daemon
