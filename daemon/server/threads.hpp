// The threads behind the daemon's Workers.
#pragma once

#include <list>
#include <thread>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "daemon/log.hpp"
#include "daemon/server/loop.hpp"
#include "daemon/workers.hpp"

namespace kiln::daemon {

class Threads final : public Workers {
 public:
  explicit Threads(asio::io_context& context) : context_(context) {}

  void run(Lane lane, std::function<void()> work, std::function<void()> then) override {
    if (lane != Lane::building) {
      return asio::post(lane == Lane::reading ? readers_ : writer_,
                        errand(std::move(work), std::move(then)));
    }
    const auto builder = builders_.emplace(builders_.end());
    auto finish = [this, builder, then = std::move(then)] {
      builders_.erase(builder);
      then();
    };
    try {
      *builder = std::jthread(errand(std::move(work), finish));
    } catch (const std::system_error& error) {
      log(Level::warning, "cannot start a thread: ", error.what());
      asio::post(context_, finish);
    }
  }

 private:
  std::function<void()> errand(std::function<void()> work, std::function<void()> then) {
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
  asio::thread_pool readers_{2};
  asio::thread_pool writer_{1};
  std::list<std::jthread> builders_;
};

}  // namespace kiln::daemon
