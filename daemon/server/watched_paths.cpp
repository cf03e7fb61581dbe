#include "daemon/server/watched_paths.hpp"

#include "daemon/log.hpp"

namespace kiln::daemon {

using namespace std::chrono_literals;
using toolchain::PathWatcher;

Fd WatchedPaths::table() try {
  if (watcher_ && !watcher_->refresh()) discard();
  return watcher_ ? watcher_->table().duplicate() : Fd();
} catch (const std::runtime_error& error) {
  log(Level::debug, error.what());
  return {};
}

bool WatchedPaths::wants_paths() {
  if (is_adding_ || Clock::now() < next_asking_ || (watcher_ && watcher_->is_full())) return false;
  next_asking_ = Clock::now() + 1s;
  return true;
}

void WatchedPaths::add(std::vector<std::string> paths) {
  if (std::exchange(is_adding_, true)) return;
  auto work = [watcher = std::move(watcher_), paths = std::move(paths)]() mutable {
    try {
      if (!watcher || !watcher->refresh()) watcher = std::make_shared<PathWatcher>();
      watcher->watch(paths);
    } catch (const std::runtime_error& error) {
      log(Level::debug, error.what());
      watcher.reset();
    }
    return std::move(watcher);
  };
  threads_.compute(WorkQueue::reading_much, std::move(work), [this](auto& watcher) {
    watcher_ = std::move(watcher);
    is_adding_ = false;
    if (!watcher_) next_asking_ = Clock::now() + 10min;
  });
}

void WatchedPaths::tick() {
  if (watcher_ && (!watcher_->refresh() || Clock::now() > next_asking_ + 1min)) discard();
}

void WatchedPaths::discard() {
  threads_.post(WorkQueue::reading_much, [old = std::move(watcher_)]() mutable { old.reset(); });
}

}  // namespace kiln::daemon
