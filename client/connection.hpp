// A connection to the daemon.
#pragma once

#include <map>
#include <memory>

#include "base/settings.hpp"
#include "client/judge.hpp"
#include "client/link.hpp"
#include "schema/codec.hpp"
#include "toolchain/trace/memo.hpp"

namespace kiln::client {

/// Nothing listens at the daemon's socket.
struct NoDaemon : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Counters = std::map<std::string, uint64_t>;

/// For one thread at a time. Members throw, naming the cause, when the daemon fails or refuses.
class Connection {
 public:
  /// With `later`, it does not wait for the daemon's Welcome, and a first question can go out with
  /// the Hello. Until welcome() there is no memo, and the limits are the client's own.
  enum class Handshake { now, later };

  explicit Connection(const Settings& settings, Handshake handshake = Handshake::now);
  /// Starts the private daemon first if none runs, unless the settings name a socket.
  static std::unique_ptr<Connection> open_or_start(const Settings& settings,
                                                   Handshake handshake = Handshake::now);

  /// If the message is the Welcome, takes it in.
  void welcome(const schema::Message& message, std::span<Fd> descriptors);

  Link& link() { return link_; }
  toolchain::Memo& memo() { return memo_; }
  [[nodiscard]] const Fd& memo_file() const { return memo_file_; }
  /// The lesser of the daemon's setting and the client's.
  [[nodiscard]] Duration stall_timeout() const { return stall_timeout_; }
  [[nodiscard]] Duration time_limit() const { return time_limit_; }

  /// Kept from one batch to the next.
  std::optional<Judge>& judge() { return judge_; }

  Counters statistics();
  /// Returns when the daemon has let go of its store.
  void stop_daemon();

 private:
  void shake_hands();
  /// Sends one message and waits for the next frame; nothing if the daemon closes instead.
  std::optional<Frame> exchange(std::string message);

  Link link_;
  Fd memo_file_;
  toolchain::Memo memo_;
  Duration stall_timeout_;
  Duration time_limit_;
  std::optional<Judge> judge_;
};

/// The frame's message. A Refusal is thrown.
const schema::Message& read_message(const Frame& frame);

}  // namespace kiln::client
