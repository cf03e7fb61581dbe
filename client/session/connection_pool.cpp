#include "client/session/connection_pool.hpp"

#include "base/error.hpp"
#include "base/process.hpp"
#include "client/session/daemon_records.hpp"
#include "toolchain/cmdline/shims.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::client {

// Connections are made and destroyed outside the lock, because their channels take it too.

std::unique_ptr<Connection> ConnectionPool::borrow(Connection::Handshake handshake) {
  // The enclosing build holds a slot, perhaps the only one. Only an untraced build is sure to have
  // the variable.
  if (toolchain::tracing_runner() != 0 || !environment_value(toolchain::nested_variable).empty())
    fail("this is inside another build");
  for (;;) {
    std::unique_ptr<Connection> connection;
    {
      const std::lock_guard lock(fork_mutex());
      if (Clock::now() < suspended_until_) fail(suspended_for_);
      if (idle_.empty()) break;
      connection = std::move(idle_.back());
      idle_.pop_back();
    }
    if (connection->channel().socket()) return connection;  // A fork closes it.
  }
  try {
    return Connection::open_or_start(settings_, handshake);
  } catch (const NoDaemon&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!suspend_if_lasting(error)) suspend(error.what());
    throw;
  }
}

void ConnectionPool::give_back(std::unique_ptr<Connection> connection) {
  constexpr size_t max_idle = 16;
  const std::lock_guard lock(fork_mutex());
  if (idle_.size() < max_idle) idle_.push_back(std::move(connection));
}

void ConnectionPool::discard_idle() {
  std::vector<std::unique_ptr<Connection>> dead;
  const std::lock_guard lock(fork_mutex());
  dead.swap(idle_);
}

bool ConnectionPool::suspend_if_lasting(const std::runtime_error& error) {
  const bool is_incompatible = dynamic_cast<const IncompatibleDaemon*>(&error) != nullptr;
  if (!is_incompatible && dynamic_cast<const Stalled*>(&error) == nullptr) return false;
  if (is_incompatible && is_first_warning(settings_.socket_path() + error.what()))
    std::fprintf(stderr, "kiln: not caching: %s\n", printable(error.what()).c_str());
  suspend(error.what());
  return true;
}

void ConnectionPool::suspend(std::string cause) {
  const std::lock_guard lock(fork_mutex());
  suspended_until_ = Clock::now() + settings_.stall_timeout;
  suspended_for_ = std::move(cause);
}

toolchain::Compiler ConnectionPool::find_compiler(const std::string& name,
                                                  const toolchain::Environment& environment) {
  std::unique_lock lock(fork_mutex());
  const std::optional<toolchain::Compiler> before = compilers_[name];
  lock.unlock();
  toolchain::Compiler compiler = toolchain::Compiler::find(name, environment, before);
  lock.lock();
  return *(compilers_[name] = std::move(compiler));
}

}  // namespace kiln::client
