// What a client keeps between calls: its settings, idle connections, residents and the compilers
// that it found.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/session/connection.hpp"
#include "client/session/resident_pool.hpp"
#include "toolchain/cmdline/compiler.hpp"

namespace kiln::client {

/// Thread-safe. Each call borrows a connection for itself, so threads never wait for each other.
class ConnectionPool {
 public:
  explicit ConnectionPool(Settings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] const Settings& settings() const { return settings_; }

  /// Throws if no daemon can be had, or if this process is part of another build of Kiln's.
  std::unique_ptr<Connection> borrow(Connection::Handshake handshake = Connection::Handshake::now);
  /// The connection must have no open requests.
  void give_back(std::unique_ptr<Connection> connection);
  /// Call it when a connection is found dead, since the idle ones will be too.
  void discard_idle();
  /// If the daemon is stalled or incompatible, makes borrow() fail at once for a while, so that
  /// each request does not pay to find that out. The user is told of an incompatible daemon, once.
  bool suspend_if_lasting(const std::runtime_error& error);

  toolchain::Compiler find_compiler(const std::string& name,
                                    const toolchain::Environment& environment);
  ResidentPool& residents() { return residents_; }

 private:
  using Clock = std::chrono::steady_clock;

  void suspend(std::string cause);

  const Settings settings_;
  std::vector<std::unique_ptr<Connection>> idle_;
  Clock::time_point suspended_until_;
  std::string suspended_for_;
  std::map<std::string, std::optional<toolchain::Compiler>> compilers_;
  ResidentPool residents_;
};

}  // namespace kiln::client
