// kilnd: its command line, and how it comes to be running.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/setting_flags.hpp"
#include "base/socket.hpp"
#include "daemon/log.hpp"
#include "daemon/server.hpp"

namespace kiln::daemon {
namespace {

using namespace std::chrono_literals;

/// Leaves the parent to wait, and to exit with 0 once the returned descriptor is written to. So the
/// client that started it learns when it is ready, and is left with no child.
Fd detach() {
  Pipe ready;
  const pid_t child = fork();
  if (child < 0) fail_errno("cannot fork");
  if (child > 0) {
    ready.writer = Fd();
    _exit(read_all(ready.reader).empty() ? 1 : 0);
  }
  setsid();
  return std::move(ready.writer);
}

/// Of the daemons that clients start at once, one gets the store. The others wait until that one
/// listens and then give nothing; or until it exits, if it was on its way out.
std::unique_ptr<cache::Store> claim_store(const std::string& path, const std::string& socket,
                                          const Settings& settings, bool on_demand) {
  const auto deadline = std::chrono::steady_clock::now() + settings.stall_timeout;
  for (;; std::this_thread::sleep_for(5ms)) {
    try {
      return std::make_unique<cache::Store>(
          path, cache::StoreOptions{settings.max_size, settings.max_entries});
    } catch (const cache::StoreInUse&) {
      if (!on_demand || std::chrono::steady_clock::now() > deadline) throw;
      if (connect_socket(make_socket(), socket)) return nullptr;
    }
  }
}

void run(Settings settings, std::string store_path, bool on_demand) {
  // Whoever happened to start a private daemon sets no limit for its other clients.
  if (on_demand) settings.time_limit = Duration::max();
  if (store_path.empty() || settings.socket.empty()) settings.prepare_dir();
  store_path = store_path.empty() ? settings.store_path() : absolute_path(store_path);
  const std::string socket = settings.socket_path();
  umask(0077);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  raise_soft_limits();
  if (chdir("/") != 0) fail_errno("cannot leave the working directory");

  Fd ready = on_demand ? detach() : Fd();
  auto announce = [&] {
    if (!ready) return;
    dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    write_all(ready.get(), "ready");
    ready = Fd();
  };
  std::vector<Fd> stoppers;  // Declared first, to be closed after the store is.
  const auto store = claim_store(store_path, socket, settings, on_demand);
  if (!store) return announce();
  start_logging(settings.log_level, on_demand ? settings.dir + "/kilnd.log" : "");
  stoppers = serve(settings, *store, {socket, on_demand, announce});
}

}  // namespace
}  // namespace kiln::daemon

int main(int argc, char** argv) try {
  using namespace kiln;
  CLI::App app("Kiln's daemon: it owns a store of compiled kernels, and has each built once.",
               "kilnd");
  app.set_version_flag("--version", "kilnd " KILN_VERSION);
  std::string store;
  bool on_demand = false;
  NamedValues overrides;
  add_setting_flags(app, overrides);
  app.add_option("--store", store, "The store's directory")->type_name("DIR");
  app.add_flag("--on-demand", on_demand,
               "Run in the background, log to a file, and exit when idle");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  daemon::run(Settings::load(overrides), store, on_demand);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kilnd: %s\n", kiln::printable(error.what()).c_str());
  return 1;
}
