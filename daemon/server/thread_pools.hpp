// Implements BackgroundThreads with Asio's thread pools, and a new thread for each build.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "daemon/core/background_threads.hpp"
#include "daemon/log.hpp"
#include "daemon/server/event_loop.hpp"

namespace kiln::daemon {

class ThreadPools final : public BackgroundThreads {
 public:
  explicit ThreadPools(asio::io_context& context) : context_(context) {}

  void run(WorkQueue queue, std::function<void()> work, std::function<void()> then) override {
    if (queue != WorkQueue::building) {
      return asio::post(queue == WorkQueue::writing   ? writer_
                        : queue == WorkQueue::reading ? readers_
                                                      : large_readers_,
                        wrap_work(timed(std::move(work)), std::move(then)));
    }
    const auto builder = builders_.emplace(builders_.end());
    auto finish = [this, builder, then = std::move(then)] {
      builders_.erase(builder);
      then();
    };
    try {
      *builder = std::jthread(wrap_work(std::move(work), finish));
    } catch (const std::system_error& error) {
      log(Level::warning, "cannot start a thread: ", error.what());
      asio::post(context_, finish);
    }
  }

  [[nodiscard]] Duration longest_disk_work() const override {
    const std::lock_guard lock(mutex_);
    return starts_.empty() ? Duration()
                           : std::chrono::floor<Duration>(Clock::now() - starts_.front());
  }

 private:
  /// Keeps the time at which `work` started in `starts_` while it runs.
  std::function<void()> timed(std::function<void()> work) {
    return [this, work = std::move(work)] {
      std::unique_lock lock(mutex_);
      const auto start = starts_.insert(starts_.end(), Clock::now());
      lock.unlock();
      const std::shared_ptr<void> at_end(nullptr, [&](void*) {
        lock.lock();
        starts_.erase(start);
      });
      work();
    };
  }

  std::function<void()> wrap_work(std::function<void()> work, std::function<void()> then) {
    return [home = asio::make_work_guard(context_), work = std::move(work),
            then = std::move(then)]() mutable {
      try {
        work();
      } catch (const std::exception& error) {
        log(Level::warning, error.what());
      }
      asio::post(home.get_executor(), std::move(then));
    };
  }

  asio::io_context& context_;
  mutable std::mutex mutex_;
  std::list<Clock::time_point> starts_;  ///< The oldest first.
  asio::thread_pool readers_{2};
  asio::thread_pool large_readers_{2};
  asio::thread_pool writer_{1};
  std::list<std::jthread> builders_;
};

}  // namespace kiln::daemon
