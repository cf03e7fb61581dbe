// Keeps the status page and the metrics up to date, if the settings ask for them.
#pragma once

#include <mutex>

#include "daemon/services.hpp"
#include "daemon/status/history.hpp"
#include "daemon/status/listener.hpp"

namespace kiln::daemon {

/// For the daemon's thread.
class Monitor {
 public:
  explicit Monitor(Services& services) : services_(services) { reconfigure(); }

  /// Listens where the settings now say. If it cannot, the daemon does without.
  void reconfigure();
  /// Takes a sample. Visitors see the latest.
  void observe();

 private:
  void count_workers();
  std::optional<Document> document_at(std::string_view path);

  Services& services_;
  std::optional<Endpoint> wanted_;
  cache::Counters farm_;
  std::chrono::steady_clock::time_point next_count_;
  std::mutex mutex_;  ///< For the next two, which the listener reads.
  cache::Counters totals_;
  History history_;
  std::optional<Listener> listener_;
};

}  // namespace kiln::daemon
