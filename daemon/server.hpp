// The daemon's sockets, threads, timers and signals. Only server.cpp knows of Asio.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "cache/store.hpp"

namespace kiln::daemon {

struct ServerOptions {
  std::string socket;
  /// Started for one user on demand: it leaves when idle, or when its socket is removed.
  bool on_demand;
  std::function<void()> on_ready;
};

/// Serves until it is told to stop, by a client, SIGTERM or SIGINT. Returns the connections of the
/// clients that asked. They take the end of those to mean that the store is free.
std::vector<Fd> serve(const Settings& settings, cache::Store& store, const ServerOptions& options);

}  // namespace kiln::daemon
