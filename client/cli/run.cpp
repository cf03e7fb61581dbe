// `kiln run`. Whatever is wrong with Kiln, it warns and runs the command.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/memory.hpp"
#include "base/process.hpp"
#include "base/process_table.hpp"
#include "client/build/run_counts.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/compiler_routes.hpp"
#include "client/cli/last_run.hpp"
#include "client/cli/output.hpp"
#include "client/session/connection_pool.hpp"
#include "client/session/flush.hpp"

namespace kiln::cli {
namespace {

void export_overrides(const NamedValues& overrides) {
  for (const auto& [name, value] : overrides) {
    const bool is_path = is_path_setting(name, value);
    if (name == "dir") unsetenv("KILN_SOCKET");
    setenv(setting_variable(name).c_str(),
           is_path && !value.starts_with('~') ? absolute_path(value).c_str() : value.c_str(), 1);
  }
}

/// Warns if nothing can be cached, since the shims would not say so. They may find a daemon later.
void check_daemon(const Settings& settings) try {
  const auto connection = client::ConnectionPool(settings).borrow();
  if (client::counters_in(connection->statistics().counters)["free_bytes"] < (64 << 10))
    fail("the disk of the store is full");
} catch (const std::runtime_error& error) {
  print_note("not caching: ", error.what());
}

struct Prepared {
  Settings settings;
  Fd counts;  ///< The file in which descendants count their requests.
};

/// Returns nothing after a warning.
std::optional<Prepared> prepare_environment(const NamedValues& overrides,
                                            const std::string& command) try {
  require_spare_threads();  // Even waiting for the command takes two.
  Settings settings = Settings::load(overrides);
  export_overrides(overrides);
  check_daemon(settings);
  for (const auto& [name, value] : compiler_routes(ShimHome(), command))
    setenv(name.c_str(), value.c_str(), 1);
  Fd counts = make_memory_file("kiln-tally");
  setenv(client::run_counts_variable, concat("/proc/", getpid(), "/fd/", counts.get()).c_str(), 1);
  return Prepared{std::move(settings), std::move(counts)};
} catch (const std::runtime_error& error) {
  print_note("not caching: ", error.what());
  return std::nullopt;
}

[[noreturn]] void exec_command(const std::vector<std::string>& command) {
  execvp(command.front().c_str(), exec_list(command).data());
  const int error = errno;
  print_note("cannot run ", command.front(), ": ", strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

/// Tells a signal to the process group from one to this process alone, which the kernel does not.
/// It is an idle member of the group in which the awaited signals are blocked, and so stay pending.
class GroupMember {
 public:
  GroupMember() {
    Pipe pipe;
    process_ = fork();
    if (process_ == 0) {
      dup2(pipe.reader.get(), STDIN_FILENO);
      dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
      // As another program, it is not matched by a `pkill` that is meant for Kiln.
      execl("/bin/cat", "cat", nullptr);
      _exit(1);
    }
    input_ = std::move(pipe.writer);
  }
  GroupMember(const GroupMember&) = delete;
  GroupMember& operator=(const GroupMember&) = delete;
  ~GroupMember() {
    if (process_ > 0 && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
  }

  /// A mask with bit N - 1 for signal N.
  [[nodiscard]] uint64_t received() const { return status_field(process_, "ShdPnd", 16); }

 private:
  pid_t process_ = -1;
  Fd input_;  ///< The member ends when this closes.
};

/// Runs the command as a shell would, and passes on signals that were sent to this process alone.
int run_and_wait(const std::vector<std::string>& command) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&awaited, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  std::optional<GroupMember> member(std::in_place);
  const pid_t child = fork();
  if (child <= 0) {  // If fork failed, this process runs the command itself.
    sigprocmask(SIG_SETMASK, &before, nullptr);
    exec_command(command);
  }
  uint64_t sent_to_group = 0;  // And not yet taken here.
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&awaited, &signal) <= 0 || signal.si_signo == SIGCHLD) continue;
    if (const uint64_t received = member->received(); received != 0) {
      sent_to_group |= received;
      member.emplace();
    }
    const uint64_t bit = uint64_t{1} << (signal.si_signo - 1);
    const bool was_for_group = (std::exchange(sent_to_group, sent_to_group & ~bit) & bit) != 0;
    // A command that has left the group, as a shell does, has not had the signal.
    if (signal.si_code == SI_USER && (!was_for_group || getpgid(child) != getpgrp()))
      kill(child, signal.si_signo);
  }
  return status;
}

/// A new Ctrl-C ends this process. SIGTERM stays blocked, since it says that the job is ending.
void flush_unless_interrupted(const Settings& settings) {
  if (settings.tier.empty()) return;
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  const timespec at_once{};
  sigtimedwait(&interrupt, nullptr, &at_once);  // That one was for the command.
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
  client::flush_at_end(settings);
}

}  // namespace

int run_with_shims(const NamedValues& overrides, const std::vector<std::string>& command) {
  const auto prepared = prepare_environment(overrides, command.front());
  if (!prepared) exec_command(command);

  const uint64_t start = LastRun::now();
  const int status = run_and_wait(command);
  const client::RunCounts counts(read_all(prepared->counts));
  if (counts.total.compiles + counts.total.uncached != 0)
    LastRun{start, LastRun::now()}.save(prepared->settings);
  flush_unless_interrupted(prepared->settings);
  print_note(counts.summary());
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  if (WTERMSIG(status) == SIGINT) {  // So that a shell's loop stops too.
    sigset_t none;
    sigemptyset(&none);
    std::raise(SIGINT);
    sigprocmask(SIG_SETMASK, &none, nullptr);
  }
  return 128 + WTERMSIG(status);
}

}  // namespace kiln::cli
