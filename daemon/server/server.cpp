#include "daemon/server/server.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <list>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/files.hpp"
#include "base/socket.hpp"
#include "daemon/log.hpp"
#include "daemon/server/connection.hpp"
#include "daemon/server/thread_pools.hpp"
#include "daemon/stats/status_server.hpp"
#include "daemon/systemd.hpp"
#include "schema/reasons.hpp"

namespace kiln::daemon {
namespace {

using namespace std::chrono_literals;

ino_t inode_at(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

DaemonKind kind_of(const ServerOptions& options) {
  if (options.system) return DaemonKind::system;
  return options.on_demand ? DaemonKind::on_demand : DaemonKind::foreground;
}

class Server {
 public:
  Server(const Settings& settings, cache::Store& store, ServerOptions options)
      : options_(std::move(options)),
        directory_(store.directory()),
        ledger_(store.directory()),
        parts_(settings, kind_of(options_), {options_.store, options_.socket}, store, ledger_,
               threads_),
        listener_(options_.activated_socket
                      ? options_.activated_socket.duplicate()
                      : listen_at(options_.socket, options_.system ? 0666 : 0600)) {}

  std::vector<Fd> run() {
    asio::co_spawn(context_, accept(), rethrow);
    asio::co_spawn(context_, run_timers(), rethrow);
    asio::co_spawn(context_, handle_signals(), rethrow);
    log(Level::info, "Kiln " KILN_VERSION " serves ", options_.system ? "every user " : "", "at ",
        options_.socket);
    parts_.async_store.report_damage();
    options_.on_ready();
    announce_ready();
    context_.run();
    parts_.tiers.flush(parts_.settings.drain_timeout);

    // The rows of a ledger whose file was removed can be read only until it is closed.
    threads_.post(WorkQueue::writing, [this] {
      if (directory_.is_in_place() && !ledger_.file().is_in_place()) ledger_.file().repair();
    });
    for (int round = 0; round < 2; ++round) {  // The first may meet damage, which is then counted.
      parts_.async_store.flush();
      parts_.stats.flush();
      context_.restart();
      context_.run();
    }
    if (directory_.is_in_place()) parts_.stat_caches.save();
    remove_tree(directory_ / header_folder_name);
    return std::move(stop_requesters_);
  }

 private:
  static void rethrow(const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  }

  Coroutine accept() {
    while (!stopping_) {
      Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket) {
        asio::co_spawn(context_, serve_client(std::move(socket)), asio::detached);
        co_await asio::post(context_, asio::use_awaitable);  // A flood must not hold up the rest.
      } else if (errno == EAGAIN) {
        co_await listener_watch_.readable();
      } else {  // Out of descriptors, most likely. Some will be closed.
        co_await asio::steady_timer(context_, 50ms).async_wait(no_throw);
      }
    }
  }

  Coroutine serve_client(Fd socket) {
    if (stopping_) co_return;
    const ucred credentials = peer_of(socket);
    const Peer peer{credentials.uid,
                    options_.system ? groups_of_peer(socket) : std::vector<gid_t>(),
                    credentials.pid};
    const auto connection = connections_.emplace(
        connections_.end(), context_, parts_, usage_by_user_[peer.user], peer, std::move(socket));
    co_await connection->serve(connections_.size());
    last_active_ = std::max(last_active_, connection->last_heard());
    if (connection->session().asked_to_stop()) {
      stop(connection->session().stop_cause());
      stop_requesters_.push_back(connection->duplicate_socket());
    }
    connections_.erase(connection);
  }

  void announce_ready() const {
    const std::string sandbox = describe(parts_.executors.sandbox_state());
    notify_manager(
        concat("READY=1\nSTATUS=Serving", sandbox.empty() ? "" : "; the sandbox is ", sandbox));
  }

  Coroutine handle_signals() {
    while (!stopping_) {
      const auto [cancelled, number] = co_await signals_.async_wait(no_throw);
      if (cancelled) break;
      if (number == SIGHUP) {
        reload();
      } else if (number == SIGTERM && !std::exchange(draining_, true)) {
        asio::co_spawn(context_, drain(), rethrow);
      } else {
        stop("it got a signal");
      }
    }
  }

  void reload() {
    notify_manager("RELOADING=1");
    try {
      parts_.reconfigure(options_.load_settings());
      set_log_level(parts_.settings.log_level);
      status_server_.reconfigure();
      log(Level::info, "the settings are reloaded");
    } catch (const std::runtime_error& error) {
      log(Level::error, "the settings stay as they were: ", error.what());
    }
    if (!draining_) announce_ready();
  }

  // The daemon serves until it exits. Clients then ask the next daemon for what is unanswered.
  Coroutine drain() {
    log(Level::info, "draining");
    notify_manager("STOPPING=1\nSTATUS=Finishing the builds that have begun");
    parts_.action_cache.drain();
    const auto deadline = Clock::now() + parts_.settings.drain_timeout;
    while (!stopping_ && !parts_.action_cache.is_drained() && Clock::now() < deadline)
      co_await asio::steady_timer(context_, 10ms).async_wait(no_throw);
    // A `kiln run` that found no daemon would end its job, and with it these uploads.
    const auto began = parts_.tiers.begin_flush(nullptr);
    while (!stopping_ && !parts_.tiers.progress(nullptr, began).is_over && Clock::now() < deadline)
      co_await asio::steady_timer(context_, 10ms).async_wait(no_throw);
    stop(parts_.action_cache.is_drained() ? "it has drained" : "drain_timeout has passed");
  }

  Coroutine run_timers() {
    const Settings& settings = parts_.settings;
    const std::optional<Duration> watchdog = watchdog_interval();
    for (auto next_maintenance = Clock::now(); !stopping_;) {
      const Duration limit =
          std::min({settings.stall_timeout, settings.idle_timeout, watchdog.value_or(4s)});
      const Duration period = std::min<Duration>(limit, 4s) / 4 + 1ms;
      const auto before = Clock::now();
      timer_.expires_after(period);
      co_await timer_.async_wait(no_throw);
      if (stopping_) break;
      // If the daemon itself was held up, its clients' messages may still be unread.
      if (Clock::now() - before < 2 * period) {
        drop_stalled();
        watch_disk();
      }
      if (watchdog) notify_manager("WATCHDOG=1");
      parts_.action_cache.advance();
      parts_.tiers.tick();
      parts_.watched_paths.tick();
      status_server_.take_sample();
      parts_.async_store.flush();
      parts_.stats.flush();
      if (Clock::now() >= next_maintenance) {
        parts_.async_store.start_maintenance();
        next_maintenance = Clock::now() + 6h;
      }
      check_idle();
    }
  }

  void drop_stalled() {
    for (Connection& connection : connections_) {
      last_active_ = std::max(last_active_, connection.last_heard());
      const auto silence = Clock::now() - connection.last_heard();
      if (silence > parts_.settings.stall_timeout && connection.session().has_requests()) {
        log(Level::warning, "a client has stalled, and loses its requests");
        connection.close();
      }
    }
  }

  /// Clients that are dropped ask again, are refused with the reason, and compile by themselves.
  void watch_disk() {
    const bool is_stalled = parts_.is_disk_stalled();
    if (std::exchange(disk_was_stalled_, is_stalled) != is_stalled) {
      log(Level::warning, "the store's disk ",
          is_stalled ? "has stopped answering, so nothing is cached" : "answers again");
    }
    for (Connection& connection : connections_) {
      if (is_stalled && connection.session().is_waiting()) connection.close();
    }
  }

  void check_idle() {
    if (options_.on_demand && inode_at(options_.socket) != socket_inode_)
      return stop("its socket was removed");
    if (!directory_.is_in_place()) return stop("its store was removed, or taken by another daemon");
    if (!parts_.action_cache.is_idle()) return;
    const auto idle = Clock::now() - last_active_;
    const bool restarts_on_demand =
        options_.on_demand || (options_.activated_socket && !options_.system);
    if (restarts_on_demand && idle > parts_.settings.idle_timeout) return stop("it was idle");
    if (idle > 2s && std::exchange(released_memory_after_, last_active_) != last_active_)
      parts_.async_store.release_memory();
  }

  void stop(std::string_view cause) {
    if (std::exchange(stopping_, true)) return;
    log(Level::info, "stopping, because ", cause);
    notify_manager("STOPPING=1");
    if (!options_.activated_socket && inode_at(options_.socket) == socket_inode_)
      unlink(options_.socket.c_str());
    parts_.action_cache.halt();
    listener_watch_.interrupt();
    timer_.cancel();
    signals_.cancel();
    parts_.async_store.stop_maintenance();
    for (Connection& connection : connections_) connection.close();
  }

  const ServerOptions options_;
  const cache::StoreDirectory& directory_;
  asio::io_context context_{1};
  cache::Ledger ledger_;
  ThreadPools threads_{context_};
  DaemonParts parts_;
  StatusServer status_server_{parts_};
  asio::signal_set signals_{context_, SIGHUP, SIGINT, SIGTERM};
  Fd listener_;
  Watch listener_watch_{context_, listener_};
  ino_t socket_inode_ = inode_at(options_.socket);
  asio::steady_timer timer_{context_};
  std::map<uid_t, UserUsage> usage_by_user_;
  std::list<Connection> connections_;
  std::vector<Fd> stop_requesters_;
  Clock::time_point last_active_ = Clock::now();
  Clock::time_point released_memory_after_;
  bool disk_was_stalled_ = false;
  bool draining_ = false;
  bool stopping_ = false;
};

}  // namespace

std::vector<Fd> serve(const Settings& settings, cache::Store& store, ServerOptions options) {
  return Server(settings, store, std::move(options)).run();
}

}  // namespace kiln::daemon
