// `kiln doctor`. Its trial builds bypass the daemon, so they are neither stored nor counted.

#include <unistd.h>

#include <array>

#include "base/machine.hpp"
#include "client/api/request_translator.hpp"
#include "client/build/runner.hpp"
#include "client/cli/adapters.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/daemon_requests.hpp"
#include "client/cli/output.hpp"
#include "client/cli/python_overlay.hpp"
#include "schema/reasons.hpp"
#include "toolchain/explain/refusals.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/key/target.hpp"

namespace kiln::cli {
namespace {

using client::Counters;
using schema::Availability;
using schema::Tracer;
using toolchain::Refusal;

/// `absent` is for an optional part that the machine does not have.
enum Health { ok, absent, warning, problem };

/// What the checks found, in both of the forms that can be printed.
struct Findings {
  void note(const std::string& name, Health health, const std::string& detail,
            const std::string& remedy = "") {
    constexpr std::array names{"ok", "absent", "warning", "problem"};
    constexpr std::array styles{Style::good, Style::faint, Style::doubtful, Style::bad};
    const std::string state = names.at(health);
    is_healthy &= health != problem;
    records.push_back({{"name", name}, {"state", state}, {"detail", detail}, {"remedy", remedy}});
    table.add({name, {state, styles.at(health)}, detail});
    const Style style = health == absent ? Style::faint : Style::strong;
    if (!remedy.empty()) table.add({std::string(), std::string(), {remedy + '.', style}});
  }

  std::vector<Record> records;
  Table table = Table({"CHECK", "STATE", "DETAIL"});
  bool is_healthy = true;
};

struct Tool {
  const char* name;
  Language language;
  const char* remedy;
};

constexpr const char* install_cuda =
    "For CUDA, install its toolkit, and put its bin directory on PATH or set CUDA_HOME";
constexpr std::array tools{
    Tool{"cc", Language::c, "Install gcc"}, Tool{"c++", Language::cpp, "Install g++"},
    Tool{"clang++", Language::cpp, "To use it, install clang"},
    Tool{"nvcc", Language::cuda, install_cuda}, Tool{"nvrtc", Language::cuda, install_cuda}};

Request trial_for(const Tool& tool) {
  return {.source = tool.language == Language::cuda
                        ? "__global__ void trial() {}\n"
                        : "#include <stddef.h>\nsize_t trial(void) { return 0; }\n",
          .language = tool.language,
          .compiler = tool.name,
          .format = tool.language == Language::cuda ? Format::ptx : Format::module};
}

class Doctor : private Findings {
 public:
  explicit Doctor(Settings settings) : pool_(std::move(settings)) {}

  Findings examine() && {
    if (check_spare_threads()) {
      reach_daemon();
      for (const Tool& tool : tools) check_tool(tool);
      check_tracing();
      check_gpu();
      check_frameworks();
    }
    return std::move(static_cast<Findings&>(*this));
  }

 private:
  /// Says whether there is room for the processes that the other checks start.
  bool check_spare_threads() try {
    require_spare_threads();
    return true;
  } catch (const std::runtime_error& error) {
    note("processes", problem, concat(error.what(), ". Builds work, but no new one is cached"),
         "Raise that limit, or end some processes");
    return false;
  }

  void reach_daemon() try {
    const auto connection = client::Connection::open_or_start(pool_.settings());
    stat_cache_ = connection->stat_cache_file().duplicate();  // Saves hashing the compilers.
    check_daemon(*connection);
  } catch (const std::runtime_error& error) {
    const Settings& settings = pool_.settings();
    note("daemon", problem, concat(error.what(), ". Builds work, but nothing is cached"),
         settings.socket.empty()
             ? concat("See ", settings.dir,
                      "/kilnd.log, or set KILN_DIR to a directory of your own on a local disk")
             : "Start that daemon, with this version of Kiln, or drop the setting socket to use "
               "a private one");
  }

  schema::OutcomeT run_trial(const toolchain::Command& command, Tracer tracer) const {
    toolchain::StatCache stat_cache(stat_cache_);
    toolchain::FileInspector inspector(stat_cache);
    const toolchain::Plan plan = toolchain::make_plan(command, command.keying, inspector);
    schema::RunRequestT request;
    request.job = std::make_unique<schema::JobT>(toolchain::make_job(command, plan));
    request.job->tracer = tracer;
    request.job->time_limit = 60'000;
    client::Runner runner(std::move(request), std::nullopt, &stat_cache_);
    return std::get<toolchain::RunResult>(runner.collect()).outcome;
  }

  void check_tool(const Tool& tool) {
    const Request request = trial_for(tool);
    toolchain::Command command;
    try {
      command = client::RequestTranslator(pool_).translate(request);
    } catch (const std::runtime_error&) {
      const bool is_required = std::string_view(tool.name) == "c++";
      return note(tool.name, is_required ? problem : absent, "not found", tool.remedy);
    }
    const std::string& path = command.compiler.path;
    const schema::OutcomeT outcome = run_trial(command, Tracer::any);
    const auto report = schema::decode<schema::Report>(outcome.report, "report");
    if (report.status != 0 || outcome.reuse > schema::Reuse::uncacheable) {
      const std::string said = toolchain::expand(report.err, std::vector<std::string>(16, "..."));
      return note(tool.name, problem,
                  concat(path, " cannot build a trial kernel: ",
                         said.empty() ? text_of(outcome.reason) : split(said, "\n").front()),
                  "Run it by itself on a small file, and fix its installation");
    }
    if (working_tool_ == nullptr) working_tool_ = &tool;
    const char* remedy = "Put the compiler itself first on PATH, or name it";
    const schema::Reason reason = outcome.reason;
    if (outcome.reuse == schema::Reuse::uncacheable && reason != schema::Reason::untraceable) {
      const std::string cause = concat(text_of(reason), ' ', outcome.detail);
      return note(tool.name, warning, path + " works, but is never cached: it " + cause, remedy);
    }
    if (!command.compiler.wrapper) return note(tool.name, ok, path);
    note(tool.name, warning,
         path + " is a wrapper, so its results serve only one directory and one user", remedy);
  }

  void check_tracing() {
    if (working_tool_ == nullptr)
      return note("tracing", warning, "there is no compiler to try it on", "Install g++");
    const Request request = trial_for(*working_tool_);
    const toolchain::Command command = client::RequestTranslator(pool_).translate(request);
    std::string trouble;
    auto works = [&](Tracer tracer) {
      const schema::OutcomeT outcome = run_trial(command, tracer);
      trouble = outcome.detail;
      return outcome.reason != schema::Reason::untraceable;
    };
    const TracerChoice choice = pool_.settings().tracer;
    const auto slow_read = toolchain::refusal_of_process_vm_readv();
    const std::string reading =
        slow_read ? concat("; memory is read through /proc, since ", slow_read->cause) : "";
    if (choice != TracerChoice::ptrace && works(Tracer::seccomp))
      return note("tracing", ok, "by seccomp" + reading);
    if (!works(Tracer::ptrace)) return note_untraceable(trouble);
    if (choice == TracerChoice::ptrace)
      return note("tracing", ok, "by ptrace at every call, as the settings say" + reading);
    const auto [cause, remedy] = toolchain::refusal_of_seccomp().value_or(
        Refusal{"another seccomp filter has a listener, or refuses Kiln's",
                "Run outside the container or sandbox that set that filter"});
    if (choice == TracerChoice::seccomp) {
      return note("tracing", problem,
                  "the settings demand seccomp, so nothing is cached, since " + cause,
                  "Set tracer to auto");
    }
    note("tracing", warning,
         concat("by ptrace at every call, which is slower, since ", cause, reading), remedy);
  }

  /// `trouble` is what the trial build gave as its reason.
  void note_untraceable(const std::string& trouble) {
    auto refusal = toolchain::refusal_of_ptrace();
    if (!refusal) refusal = toolchain::refusal_of_memory();
    const auto [cause, remedy] = refusal.value_or(Refusal{
        trouble,
        "Have SELinux or AppArmor allow ptrace. If kiln-run is missing, install Kiln again"});
    note("tracing", problem, "compilers cannot be traced, so nothing is cached: " + cause, remedy);
  }

  void check_gpu() {
    std::vector<std::string> gpus;
    try {
      gpus = toolchain::native_gpus();
    } catch (const std::runtime_error& error) {
      return note("GPU", warning, error.what(), "Install Kiln again");
    }
    if (!gpus.empty()) return note("GPU", ok, "sm_" + join(gpus, ", sm_"));
    if (access("/proc/driver/nvidia", F_OK) != 0) {
      return note("GPU", absent, "there is no NVIDIA driver",
                  "Name an architecture, such as sm_90, to build CUDA without one");
    }
    note("GPU", warning, "the NVIDIA kernel module is loaded, but libcuda.so.1 finds no GPU",
         "Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }

  void check_frameworks() try {
    const auto python = find_python("python");
    if (!python)
      return note("Python", absent, "not found", "To check its frameworks, put it on PATH");
    const std::vector<FrameworkFit> frameworks = frameworks_of(*python);
    note("Python", ok, *python);
    std::vector<std::string> lacking;
    for (const auto& [name, version, known, fits] : frameworks) {
      if (version.empty()) {
        lacking.push_back(name);
      } else if (fits) {
        note(name, ok, version + " is cached under kiln run");
      } else {
        note(name, warning, concat(version, " is not cached, since its adapter knows ", known),
             "Use one of those, or another version of Kiln");
      }
    }
    if (lacking.empty()) return;
    note("frameworks", absent, concat("that Python lacks ", join(lacking, ", ")),
         "To check another Python, put it first on PATH");
  } catch (const std::runtime_error& error) {
    note("Python", warning, error.what(), "Frameworks are cached in Python 3.10 and later");
  }

  void check_daemon(client::Connection& connection) {
    const schema::StatisticsT statistics = connection.statistics();
    const bool is_system = !statistics.users.empty();
    const std::string where =
        concat(is_system ? "for all users" : "private", ", at ", connection.path());
    connection.warning().empty()
        ? note("daemon", ok, where)
        : note("daemon", warning, concat(where, "; ", connection.warning()),
               "Have root own that directory, and start kilnd.socket");
    check_store(connection, client::counters_in(statistics.counters));
    check_sandbox(*statistics.sandbox);
    check_tier(connection);
    check_farm(connection, *statistics.farm);
    if (statistics.http->availability == Availability::broken) {
      note("status page", warning, describe(*statistics.http),
           "Choose another port for the setting http, and reload or stop the daemon");
    } else if (statistics.http->availability == Availability::on) {
      note("status page", ok, statistics.http->detail);
    }
  }

  /// Describes present damage, and damage seen since the last repair; empty if there is none.
  /// Checks a sample of the entries, and for an administrator the index and the ledger too.
  static std::string damage_in(client::Connection& connection) {
    constexpr uint64_t sample_size = 100;
    QueryAnswer found = query(connection, {{}, schema::Topic::damage, {}, sample_size});
    std::string text;
    if (found.counters["damaged"] + found.counters["ledger_faults"] != 0)
      text = ", and some of it is damaged";
    for (const auto& damage : found.damage) text += "; " + describe(*damage);
    return text;
  }

  void check_store(client::Connection& connection, Counters counters) {
    constexpr uint64_t low_space = 64 << 20;
    const std::string damage = damage_in(connection);
    std::string use =
        concat(count_of(counters["entries"], "entry", "entries"), ", ",
               format_size(counters["bytes"]), " of ", format_size(counters["max_bytes"]), damage);
    if (damage.empty() && counters["repairs"] != 0) {
      use += concat("; in its lifetime, ", count_of(counters["repairs"], "repair", "repairs"),
                    " of damage and ", count_of(counters["lost"], "entry", "entries"), " lost");
    }
    const uint64_t headroom =
        counters["max_bytes"] - std::min(counters["max_bytes"], counters["bytes"]);
    if (counters["free_bytes"] < headroom) {
      note("store", counters["free_bytes"] < low_space ? problem : warning,
           concat(use, ", but its disk has only ", format_size(counters["free_bytes"]), " free"),
           "Free some space, or lower max_size with kiln resize");
    } else if (counters["bytes"] > counters["max_bytes"] ||
               counters["entries"] > counters["max_entries"]) {
      note("store", warning, use + ", so no new result can be stored",
           "Free some pins with kiln unpin, or raise the caps with kiln resize");
    } else if (!damage.empty()) {
      note("store", warning, use,
           "Run kiln verify --repair, and if that happens again, check the disk");
    } else {
      note("store", ok, use);
    }
  }

  void check_sandbox(const schema::ServiceT& state) {
    if (state.availability == Availability::absent)
      return note("sandbox", absent, "a private daemon needs none",
                  "To share builds among users, install the system daemon");
    if (state.availability == Availability::on && pool_.settings().sandbox)
      return note("sandbox", ok, "users share what it builds");
    if (state.availability != Availability::broken)
      return note("sandbox", absent, "the settings turn it off",
                  "To share builds among users, set sandbox to on");
    note("sandbox", problem, "off: " + state.detail,
         state.remedy.empty() ? "See the daemon's log" : state.remedy);
  }

  void check_tier(client::Connection& connection) try {
    const std::string& location = pool_.settings().tier;
    if (location.empty())
      return note("tier", absent, "none is set",
                  "To share results among machines, set KILN_TIER to a folder or a bucket");
    Counters counts = ask(
        connection, {schema::encode_message(schema::TierRequestT{{}, schema::TierAction::check})});
    note("tier", ok,
         concat(location, " has ", count_of(counts["results"], "result", "results"), " for you"));
  } catch (const std::runtime_error& error) {
    note("tier", problem, concat(pool_.settings().tier, ": ", error.what()),
         "Check KILN_TIER, its credentials and its key. Builds go on without it");
  }

  void check_farm(client::Connection& connection, const schema::ServiceT& state) {
    if (state.availability == Availability::absent)
      return note("farm", absent, "the daemon has none",
                  "To build for several machines at once, see kiln farm init");
    if (state.availability != Availability::on)
      return note("farm", problem, describe(state),
                  "Set farm to a host's directory from kiln farm init, which the daemon can read");
    try {
      Counters counts = query(connection, {{}, schema::Topic::farm}).counters;
      if (counts["farm_workers"] == 0)
        return note("farm", problem, "its servers answer, but no worker does",
                    "Start kilnd --worker on a machine with this one's compilers");
      note("farm", ok,
           concat(count_of(counts["farm_workers"], "worker", "workers"), ", with ",
                  counts["farm_busy"], " of ", counts["farm_slots"], " slots busy"));
    } catch (const std::runtime_error& error) {
      note("farm", problem, error.what(),
           "Start nats-server, and let the daemon use the network. If the servers lost their data, "
           "run kiln farm init again. Give workers this machine's compilers");
    }
  }

  client::ConnectionPool pool_;
  Fd stat_cache_ = toolchain::StatCache::create();
  const Tool* working_tool_ = nullptr;
};

}  // namespace

int run_doctor(const NamedValues& overrides, bool wants_json) {
  Findings found;
  std::optional<Settings> settings;
  try {
    settings = Settings::load(overrides);
  } catch (const std::runtime_error& error) {
    found.note(
        "settings", problem, error.what(),
        "Correct that. Until then the launcher caches nothing, and the rest cannot be checked");
  }
  if (settings) found = Doctor(*std::move(settings)).examine();
  wants_json ? print_json({{"healthy", found.is_healthy}}, {{"checks", found.records}})
             : print(found.table.render());
  return found.is_healthy ? 0 : 1;
}

}  // namespace kiln::cli
