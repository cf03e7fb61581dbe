// How the daemon's one deciding thread hands off work that waits for a disk or a compiler.
#pragma once

#include <functional>
#include <memory>

#include "base/units.hpp"

namespace kiln::daemon {

enum class WorkQueue {
  reading,       ///< In any order, so that a hit never waits for a write.
  reading_much,  ///< The same, for large results.
  writing,       ///< One at a time, in order.
  building,      ///< Each on a thread of its own. Slots bound how many there are.
};

class BackgroundThreads {
 public:
  virtual ~BackgroundThreads() = default;

  /// Runs `work` elsewhere, and later `then` on the calling thread. If `work` throws, that is
  /// logged and `then` still runs.
  virtual void run(WorkQueue queue, std::function<void()> work, std::function<void()> then) = 0;
  /// Like run(), with nothing to follow.
  void post(WorkQueue queue, std::function<void()> work) {
    run(queue, std::move(work), [] {});
  }
  /// Like run(), but `then` is given what `work` returned, or an empty value if it threw.
  void compute(WorkQueue queue, auto work, auto then) {
    const auto value = std::make_shared<decltype(work())>();
    auto keep = [value, work = std::move(work)]() mutable { *value = work(); };
    run(queue, std::move(keep), [value, then = std::move(then)] { then(*value); });
  }
  /// How long the oldest work in the reading and writing queues has been running.
  [[nodiscard]] virtual Duration longest_disk_work() const { return {}; }
};

}  // namespace kiln::daemon
