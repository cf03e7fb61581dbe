// What a daemon and systemd say to each other. With no systemd about, all of it does nothing.
#pragma once

#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/units.hpp"

namespace kiln::daemon {

/// The listening socket that this process was started with, if any. Throws if it is not one Unix
/// stream socket.
Fd take_activated_socket();

/// Such as "READY=1".
void notify_manager(const std::string& state);

/// How long the manager waits for a "WATCHDOG=1".
std::optional<Duration> watchdog_interval();

/// Whether standard error leads to the journal, which adds its own times.
bool logs_to_journal();

}  // namespace kiln::daemon
