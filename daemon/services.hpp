// The parts that make up a daemon, short of its sockets and threads.
#pragma once

#include "base/machine.hpp"
#include "daemon/broker.hpp"
#include "daemon/memos.hpp"

namespace kiln::daemon {

struct Services {
  Services(const Settings& chosen, cache::Store& store, cache::Ledger& ledger, Workers& workers)
      : settings(chosen),
        memos(store.directory()),
        accounts(ledger, workers),
        keeper(store, accounts, workers, chosen),
        broker(keeper, accounts,
               Scheduler(chosen.jobs != 0 ? chosen.jobs : available_processors(),
                         chosen.memory_budget != 0 ? chosen.memory_budget
                                                   : available_memory() / 4 * 3)) {}

  const Settings& settings;
  Memos memos;
  Accounts accounts;
  Keeper keeper;
  Broker broker;
};

}  // namespace kiln::daemon
