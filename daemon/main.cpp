// kilnd's command line and start-up.

#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <openssl/crypto.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/setting_flags.hpp"
#include "base/socket.hpp"
#include "daemon/core/policy.hpp"
#include "daemon/log.hpp"
#include "daemon/server/server.hpp"
#include "daemon/systemd.hpp"
#include "farm/worker.hpp"

namespace kiln::daemon {
namespace {

using namespace std::chrono_literals;

constexpr const char* system_config = "/etc/kiln/kilnd.toml";
constexpr const char* worker_config = "/etc/kiln/worker.toml";
constexpr const char* system_store = "/var/lib/kiln";

/// Forks, and returns in the child. The parent exits with 0 once the returned descriptor is written
/// to, so the client that started the daemon learns when it is ready, and is left with no child.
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

/// When clients start several daemons at once, one gets the store. Each of the others returns null
/// once that one listens, or gets the store if that one was exiting.
std::unique_ptr<cache::Store> open_store(const Settings& settings, const ServerOptions& options) {
  const auto deadline = std::chrono::steady_clock::now() + settings.stall_timeout;
  for (;; std::this_thread::sleep_for(5ms)) {
    try {
      return std::make_unique<cache::Store>(options.store, caps_of(settings, options.system));
    } catch (const cache::StoreInUse&) {
      if (!options.on_demand || std::chrono::steady_clock::now() > deadline) throw;
      if (connect_socket(make_socket(), options.socket)) return nullptr;
    }
  }
}

/// A function that loads the settings, even after this process has left its working directory.
std::function<Settings()> settings_loader(NamedValues overrides, const ServerOptions& options) {
  if (!environment_value("KILN_CONFIG").empty())
    overrides.emplace(overrides.begin(), "config", environment_value("KILN_CONFIG"));
  for (auto& [name, value] : overrides) {
    if (name == "config" && !value.starts_with('~')) value = absolute_path(value);
  }
  return [overrides, system = options.system, on_demand = options.on_demand] {
    NamedValues all = overrides;
    if (system) {  // A system daemon never reads its account's own settings file.
      all.emplace(all.begin(), "config",
                  access(system_config, F_OK) == 0 ? system_config : "/dev/null");
    }
    Settings settings = Settings::load(all);
    // Whoever happened to start a private daemon sets no limit for its other clients.
    if (on_demand) settings.time_limit = Duration::max();
    return settings;
  };
}

void choose_paths(const Settings& settings, ServerOptions& options) {
  options.activated_socket = take_activated_socket();
  const bool uses_system_paths = options.system && !settings.names_dir;
  const bool has_socket = options.activated_socket || !settings.socket.empty();
  if (!uses_system_paths && (options.store.empty() || !has_socket)) settings.prepare_dir();
  if (options.store.empty())
    options.store = uses_system_paths ? system_store : settings.store_path();
  options.store = absolute_path(options.store);
  options.socket = options.activated_socket           ? address_of(options.activated_socket)
                   : uses_system_paths && !has_socket ? system_socket
                                                      : settings.socket_path();
  if (uses_system_paths && !has_socket) {
    umask(0022);
    make_directories(std::string(directory_name(system_socket)), 0755);
  }
}

void prepare_process() {
  umask(0077);
  for (const int number : {SIGHUP, SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  raise_soft_limits();
  if (chdir("/") != 0) fail_errno("cannot leave the working directory");
}

void run_worker(NamedValues overrides) {
  if (environment_value("KILN_CONFIG").empty() && access(worker_config, F_OK) == 0)
    overrides.emplace(overrides.begin(), "config", worker_config);
  const Settings settings = Settings::load(overrides);
  prepare_process();
  start_logging("");
  set_log_level(settings.log_level);
  farm::work(settings);
}

void run(const NamedValues& overrides, ServerOptions options) {
  options.load_settings = settings_loader(overrides, options);
  const Settings settings = options.load_settings();
  choose_paths(settings, options);
  if (options.on_demand) shed_inherited_limits();
  prepare_process();

  // It outlives an exception, since the client reads the error as soon as this closes.
  static Fd ready = options.on_demand ? detach() : Fd();
  options.on_ready = [] {
    if (!ready) return;
    dup2(open_file("/dev/null", O_WRONLY).get(), STDERR_FILENO);
    std::ignore = write(ready.get(), "ready", 5);  // The client may have given up waiting.
    ready = Fd();
  };
  std::vector<Fd> stop_requesters;  // Declared before the store, so closed after it.
  const auto store = open_store(settings, options);
  if (!store) return options.on_ready();
  start_logging(options.on_demand ? settings.dir + "/kilnd.log" : "");
  set_log_level(settings.log_level);
  if (options.system && geteuid() == 0)
    log(Level::warning,
        "this daemon runs as root, and needs no privilege. Give it its own account");
  if (options.system && !settings.tier.empty())
    log(Level::warning, "a system daemon uses no tier. Users who set one get a private daemon");
  stop_requesters = serve(settings, *store, std::move(options));
}

}  // namespace
}  // namespace kiln::daemon

int main(int argc, char** argv) try {
  using namespace kiln;
  // A thread that waits for a tier may still be inside OpenSSL when the daemon exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  // malloc_trim leaves the top of every arena but the first, where a tier's threads would keep
  // megabytes.
  mallopt(M_ARENA_MAX, 1);
  CLI::App app("Kiln's daemon: it owns a store of compiled kernels, and has each built once.",
               "kilnd");
  app.set_version_flag("--version", "kilnd " KILN_VERSION);
  daemon::ServerOptions options;
  NamedValues overrides;
  add_setting_flags(app, overrides, true);
  app.add_option("--store", options.store, "The store's directory")->type_name("DIR");
  auto* system = app.add_flag("--system", options.system, "Serve every user of this machine");
  bool worker = false;
  auto* working = app.add_flag("--worker", worker, "Build for the farm, and serve no clients")
                      ->excludes(system);
  app.add_flag("--on-demand", options.on_demand,
               "Run in the background, log to a file, and exit when idle")
      ->excludes(system, working);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  worker ? daemon::run_worker(overrides) : daemon::run(overrides, std::move(options));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kilnd: %s\n", kiln::printable(error.what()).c_str());
  return 1;
}
