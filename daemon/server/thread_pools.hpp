// Implements BackgroundThreads with pools of threads, and a new thread for each build.
#pragma once

#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>

#include "base/error.hpp"
#include "daemon/core/background_threads.hpp"
#include "daemon/log.hpp"
#include "daemon/server/event_loop.hpp"

namespace kiln::daemon {

/// Asio's own pool waits for ever if it can start only some of its threads. This one throws.
class ThreadPool {
 public:
  explicit ThreadPool(size_t size) try {
    while (threads_.size() < size) {
      threads_.emplace_back([this](const std::stop_token& stop) {
        const std::stop_callback end(stop, [this] { queue_.stop(); });
        const auto until_stopped = asio::make_work_guard(queue_);
        queue_.run();
      });
    }
  } catch (const std::system_error& error) {
    fail("cannot start a thread: ", error.what());
  }

  void post(std::function<void()> work) { asio::post(queue_, std::move(work)); }

 private:
  asio::io_context queue_;
  std::vector<std::jthread> threads_;
};

class ThreadPools final : public BackgroundThreads {
 public:
  explicit ThreadPools(asio::io_context& context) : context_(context) {}

  void run(WorkQueue queue, std::function<void()> work, std::function<void()> then) override {
    if (queue != WorkQueue::building) {
      ThreadPool& pool = queue == WorkQueue::writing   ? writer_
                         : queue == WorkQueue::reading ? readers_
                                                       : large_readers_;
      return pool.post(wrap_work(timed(std::move(work)), std::move(then)));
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
  ThreadPool readers_{2};
  ThreadPool large_readers_{2};
  ThreadPool writer_{1};
  std::list<std::jthread> builders_;
};

}  // namespace kiln::daemon
