// A connection to the daemon.
#pragma once

#include <map>
#include <memory>

#include "base/settings.hpp"
#include "client/session/fork_safe_channel.hpp"
#include "client/session/trace_validator.hpp"
#include "schema/codec.hpp"
#include "toolchain/key/plan.hpp"

namespace kiln::client {

/// Nothing listens at the daemon's socket.
struct NoDaemon : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A private daemon of an earlier version listened there, and has just been stopped.
struct OlderDaemonStopped : NoDaemon {
  using NoDaemon::NoDaemon;
};

/// The daemon is there, and does not answer.
struct Stalled : std::runtime_error {
  Stalled(const std::string& socket, pid_t process, const std::string& symptom)
      : std::runtime_error("the daemon at " + socket + " has stopped answering (" + symptom + ')'),
        daemon(process) {}

  pid_t daemon;  ///< Zero if its process cannot be seen from here.
};

/// The daemon is of a version that this client cannot work with.
struct IncompatibleDaemon : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Counters = std::map<std::string, uint64_t>;
Counters counters_in(const std::vector<std::unique_ptr<schema::CounterT>>& list);

/// For one thread at a time. Members throw, naming the cause, when the daemon fails or refuses.
class Connection {
 public:
  /// With `later`, it does not wait for the daemon's Welcome, and a first request can go out with
  /// the Hello. Until welcome() there is no stat cache, and the limits are the client's own.
  enum class Handshake { now, later };

  /// Connects to the socket that the settings name. If they name no socket, directory or tier, it
  /// prefers the system daemon. Otherwise it uses the private daemon.
  explicit Connection(const Settings& settings, Handshake handshake = Handshake::now);
  /// Starts the private daemon first if none runs, unless the settings name a socket.
  static std::unique_ptr<Connection> open_or_start(const Settings& settings,
                                                   Handshake handshake = Handshake::now);

  /// If the message is the Welcome, adopts its limits and its stat cache.
  void welcome(const schema::Message& message, std::span<Fd> descriptors);

  /// Sends a Ping when one is due, and throws when too many have gone unanswered. Pings show the
  /// daemon that this process has not stopped, and pongs show the reverse. They are counted, not
  /// timed, so that time in which this process was stopped is not held against the daemon.
  void keep_alive();
  /// Reads once into the channel, and takes that as a sign of life. Throws if the daemon has gone.
  void fill();
  void restart_pings();
  [[nodiscard]] Duration until_next_ping() const;
  /// The lesser of the daemon's setting and the client's.
  [[nodiscard]] Duration stall_timeout() const { return stall_timeout_; }

  /// After a lost connection, gives a daemon that clients do not start a moment to come back.
  void await_restart(Settings settings) const;

  ForkSafeChannel& channel() { return channel_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool is_private() const { return is_private_; }
  /// Why a listener at the system's socket was passed over, if one was.
  [[nodiscard]] const std::string& warning() const { return warning_; }
  toolchain::StatCache& stat_cache() { return stat_cache_; }
  [[nodiscard]] const Fd& stat_cache_file() const { return stat_cache_file_; }
  /// The lesser of the daemon's setting and the client's.
  [[nodiscard]] Duration time_limit() const { return time_limit_; }
  [[nodiscard]] uint64_t max_requests() const { return max_requests_; }

  /// The validator is kept from one batch to the next.
  std::optional<TraceValidator>& validator() { return validator_; }

  /// Has the daemon count a command that runs without it.
  void report_bypass(const toolchain::Command& command, schema::Reason reason);
  /// Sends a request whose answer is one frame, and gives that.
  Frame exchange(Frame request);
  schema::StatisticsT statistics();
  /// Sends a streaming request, and passes on each message before Done. Throws Done's error.
  Counters stream(Frame request, const std::function<void(const schema::Message&)>& on_message);
  /// Returns when the daemon has let go of its store.
  void stop_daemon();

 private:
  using Clock = std::chrono::steady_clock;

  Fd connect_to_daemon(const Settings& settings);
  void await_welcome(Duration patience);
  /// Ends a private daemon of an earlier version, whose results are not to be trusted, and throws.
  [[noreturn]] void reject_older_daemon(uint32_t version);
  /// Records the stall for the user's other processes, and throws Stalled.
  [[noreturn]] void report_stall(const std::string& symptom);
  /// The next frame, or nothing if the daemon closes the connection.
  std::optional<Frame> receive(Duration patience);

  std::string path_;
  std::string warning_;
  bool is_private_ = false;
  ForkSafeChannel channel_;
  Fd stat_cache_file_;
  toolchain::StatCache stat_cache_;
  Duration stall_timeout_;
  Duration time_limit_;
  uint64_t max_requests_ = 4096;
  int unanswered_pings_ = 0;
  Clock::time_point next_ping_;
  std::optional<TraceValidator> validator_;
};

/// The frame's message. A Refusal is thrown.
const schema::Message& read_message(const Frame& frame);

}  // namespace kiln::client
