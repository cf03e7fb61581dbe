#include "daemon/server.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <list>
#include <utility>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/socket.hpp"
#include "daemon/conversation.hpp"
#include "daemon/log.hpp"

namespace kiln::daemon {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Task = asio::awaitable<void>;

constexpr auto quietly = asio::as_tuple(asio::use_awaitable);

/// Waits for a descriptor that something else owns. The bytes are moved by Channel, since Asio
/// cannot pass descriptors.
class Watch {
 public:
  Watch(asio::io_context& context, const Fd& watched) : descriptor_(context, watched.get()) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { descriptor_.release(); }

  auto readable() { return descriptor_.async_wait(Descriptor::wait_read, quietly); }
  auto writable() { return descriptor_.async_wait(Descriptor::wait_write, quietly); }
  void interrupt() { descriptor_.cancel(); }

 private:
  using Descriptor = asio::posix::stream_descriptor;
  Descriptor descriptor_;
};

class Threads final : public Workers {
 public:
  explicit Threads(asio::io_context& context) : context_(context) {}

  void run(Lane lane, std::function<void()> work, std::function<void()> then) override {
    asio::post(lane == Lane::reading ? readers_ : writer_,
               [home = asio::make_work_guard(context_), work = std::move(work),
                then = std::move(then)]() mutable {
                 try {
                   work();
                 } catch (const std::exception& error) {
                   log(Level::warning, error.what());
                 }
                 asio::post(home.get_executor(), std::move(then));
               });
  }

 private:
  asio::io_context& context_;
  asio::thread_pool readers_{2};
  asio::thread_pool writer_{1};
};

class Connection {
 public:
  Connection(asio::io_context& context, Services& services, Fd socket)
      : channel_(std::move(socket)),
        watch_(context, channel_.socket()),
        conversation_(services, peer_of(channel_.socket()).uid, [this] { wake(); }) {}

  /// Returns when the connection is over. While the client does not read, it is not read from.
  Task converse() {
    try {
      while (!closing_ && !conversation_.asked_to_stop()) {
        if (!send_all()) {
          co_await watch_.writable();
          continue;
        }
        waiting_ = true;
        const auto [interrupted] = co_await watch_.readable();
        waiting_ = false;
        if (!interrupted && !hear()) break;
      }
    } catch (const std::exception& error) {
      refuse(error.what());
    }
    conversation_.end();
  }

  void close() {
    closing_ = true;
    watch_.interrupt();
  }

  [[nodiscard]] bool asked_to_stop() const { return conversation_.asked_to_stop(); }
  [[nodiscard]] Clock::time_point last_heard() const { return last_heard_; }
  [[nodiscard]] bool has_tickets() { return conversation_.has_tickets(); }
  Fd duplicate_socket() { return channel_.socket().duplicate(); }

 private:
  bool hear() {
    if (!channel_.fill()) return false;
    last_heard_ = Clock::now();
    while (auto frame = channel_.take()) conversation_.hear(*std::move(frame));
    return true;
  }

  bool send_all() {
    while (channel_.flush()) {
      auto frame = conversation_.speak();
      if (!frame) return true;
      channel_.queue(*std::move(frame));
    }
    return false;
  }

  void wake() {
    if (std::exchange(waiting_, false)) watch_.interrupt();
  }

  void refuse(const std::string& cause) try {
    conversation_.end();
    schema::RefusalT refusal;
    refusal.message = cause;
    send_all();
    channel_.queue({schema::encode_message(refusal)});
    channel_.flush();
    log(Level::warning, "refused a client: ", cause);
  } catch (const std::exception&) {
    log(Level::debug, "lost a client: ", cause);
  }

  Channel channel_;
  Watch watch_;
  Conversation conversation_;
  Clock::time_point last_heard_ = Clock::now();
  bool waiting_ = false;
  bool closing_ = false;
};

ino_t inode_at(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

class Server {
 public:
  Server(const Settings& settings, cache::Store& store, const ServerOptions& options)
      : options_(options),
        directory_(store.directory()),
        ledger_(store.directory()),
        services_(settings, store, ledger_, threads_),
        listener_(listen_at(options.socket)) {}

  std::vector<Fd> run() {
    asio::co_spawn(context_, accept(), rethrow);
    asio::co_spawn(context_, keep_house(), rethrow);
    signals_.async_wait([this](const auto& cancelled, int) {
      if (!cancelled) stop("it got a signal");
    });
    log(Level::info, "Kiln " KILN_VERSION " serves at ", options_.socket);
    options_.on_ready();
    context_.run();

    services_.keeper.flush();
    services_.accounts.flush();
    context_.restart();
    context_.run();
    if (directory_.is_in_place()) services_.memos.save();
    return std::move(stoppers_);
  }

 private:
  static void rethrow(const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  }

  Task accept() {
    while (!stopping_) {
      Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket) {
        asio::co_spawn(context_, attend(std::move(socket)), asio::detached);
      } else if (errno == EAGAIN) {
        co_await listener_watch_.readable();
      } else {  // Out of descriptors, most likely. Some will be closed.
        co_await asio::steady_timer(context_, 50ms).async_wait(quietly);
      }
    }
  }

  Task attend(Fd socket) {
    if (stopping_) co_return;
    const auto connection =
        connections_.emplace(connections_.end(), context_, services_, std::move(socket));
    co_await connection->converse();
    last_active_ = std::max(last_active_, connection->last_heard());
    if (connection->asked_to_stop()) {
      stop("a client asked");
      stoppers_.push_back(connection->duplicate_socket());
    }
    connections_.erase(connection);
  }

  Task keep_house() {
    const Settings& settings = services_.settings;
    const Duration period =
        std::min({Duration(1s), settings.stall_timeout / 4 + 1ms, settings.idle_timeout / 4 + 1ms});
    for (auto next_tidying = Clock::now(); !stopping_;) {
      const auto before = Clock::now();
      timer_.expires_after(period);
      co_await timer_.async_wait(quietly);
      if (stopping_) break;
      // If it is the daemon that was held up, its clients have not had their say yet.
      if (Clock::now() - before < 2 * period) drop_stalled();
      services_.keeper.flush();
      services_.accounts.flush();
      if (Clock::now() >= next_tidying) {
        services_.keeper.start_tidying();
        next_tidying = Clock::now() + 6h;
      }
      rest_if_idle();
    }
  }

  void drop_stalled() {
    for (Connection& connection : connections_) {
      last_active_ = std::max(last_active_, connection.last_heard());
      const auto silence = Clock::now() - connection.last_heard();
      if (silence > services_.settings.stall_timeout && connection.has_tickets()) {
        log(Level::warning, "a client has stalled, and loses its requests");
        connection.close();
      }
    }
  }

  void rest_if_idle() {
    if (options_.on_demand && inode_at(options_.socket) != socket_inode_) {
      return stop("its socket was removed");
    }
    if (!directory_.is_in_place()) return stop("its store was removed");
    if (!services_.broker.is_idle()) return;
    const auto idle = Clock::now() - last_active_;
    if (options_.on_demand && idle > services_.settings.idle_timeout) return stop("it was idle");
    if (idle > 2s && std::exchange(rested_after_, last_active_) != last_active_) {
      services_.keeper.rest();
    }
  }

  void stop(std::string_view cause) {
    if (std::exchange(stopping_, true)) return;
    log(Level::info, "stopping, because ", cause);
    if (inode_at(options_.socket) == socket_inode_) unlink(options_.socket.c_str());
    listener_watch_.interrupt();
    timer_.cancel();
    signals_.cancel();
    services_.keeper.stop_tidying();
    for (Connection& connection : connections_) connection.close();
  }

  const ServerOptions& options_;
  const cache::StoreDirectory& directory_;
  asio::io_context context_{1};
  cache::Ledger ledger_;
  Threads threads_{context_};
  Services services_;
  asio::signal_set signals_{context_, SIGINT, SIGTERM};
  Fd listener_;
  Watch listener_watch_{context_, listener_};
  ino_t socket_inode_ = inode_at(options_.socket);
  asio::steady_timer timer_{context_};
  std::list<Connection> connections_;
  std::vector<Fd> stoppers_;
  Clock::time_point last_active_ = Clock::now();
  Clock::time_point rested_after_;
  bool stopping_ = false;
};

}  // namespace

std::vector<Fd> serve(const Settings& settings, cache::Store& store, const ServerOptions& options) {
  return Server(settings, store, options).run();
}

}  // namespace kiln::daemon
