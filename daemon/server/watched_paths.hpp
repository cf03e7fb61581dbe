// Watches the paths that the daemon's own user checks for hits, so that later hits need not.
#pragma once

#include <chrono>
#include <memory>

#include "daemon/core/background_threads.hpp"
#include "toolchain/watch/path_watcher.hpp"

namespace kiln::daemon {

class WatchedPaths {
 public:
  explicit WatchedPaths(BackgroundThreads& threads) : threads_(threads) {}

  /// A toolchain::StatusTable that holds now, if there is one.
  Fd table();
  /// Whether to ask a client for more paths. That is once a second, since watching the paths of a
  /// long trace takes some milliseconds, and any compile that reads them undoes it.
  bool wants_paths();
  /// Starts to watch the paths, on another thread. There is no table meanwhile.
  void add(std::vector<std::string> paths);
  /// Call it every few seconds. It reads the kernel's events. It gives the watches back after a
  /// minute of asking for no paths, because there was no hit or no more room.
  void tick();

 private:
  using Clock = std::chrono::steady_clock;

  void discard();

  BackgroundThreads& threads_;
  std::shared_ptr<toolchain::PathWatcher> watcher_;
  bool is_adding_ = false;
  Clock::time_point next_asking_;
};

}  // namespace kiln::daemon
