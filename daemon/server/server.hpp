// The daemon's sockets, threads, timers and signals.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "cache/store.hpp"

namespace kiln::daemon {

struct ServerOptions {
  std::string store;
  std::string socket;
  Fd activated_socket;  ///< If set, it listens there, and `socket` is not its own to make or
                        ///< remove.
  bool system = false;
  /// Started for one user on demand: it leaves when idle, or when its socket is removed.
  bool on_demand = false;
  std::function<Settings()> load_settings;  ///< For SIGHUP.
  std::function<void()> on_ready;
};

/// Serves until it is told to stop, by a client, SIGTERM or SIGINT. Returns the connections of the
/// clients that asked. They take the end of those to mean that the store is free.
std::vector<Fd> serve(const Settings& settings, cache::Store& store, ServerOptions options);

}  // namespace kiln::daemon
