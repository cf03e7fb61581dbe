#include "toolchain/runner/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/process_table.hpp"
#include "toolchain/cmdline/shims.hpp"
#include "toolchain/runner/run_protocol.hpp"
#include "toolchain/runner/stream_relay.hpp"
#include "toolchain/trace/descriptor_recorder.hpp"
#include "toolchain/trace/tracer.hpp"

namespace kiln::toolchain {
namespace {

using Clock = std::chrono::steady_clock;

/// Orphans come to this process, so signalling its children again and again reaches every
/// descendant, even one that left the process group.
void signal_children(int number) {
  for (const ProcessStatus& process : all_processes()) {
    if (process.parent == getpid()) kill(process.id, number);
  }
}

/// Compilers catch these signals, report an internal error, and exit as for a syntax error.
bool is_fault(int number) {
  return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
         number == SIGABRT;
}

/// How this process handled signals when it started, which is how a compiler must.
class InheritedSignals {
 public:
  /// The first call also has this process hear of its children, even if its parent ignored them.
  static const InheritedSignals& save() {
    static const InheritedSignals saved;
    return saved;
  }

  void restore() const {
    std::signal(SIGCHLD, on_child_);
    sigprocmask(SIG_SETMASK, &blocked_, nullptr);
  }

 private:
  InheritedSignals() { sigprocmask(SIG_SETMASK, nullptr, &blocked_); }

  sigset_t blocked_{};
  sighandler_t on_child_ = std::signal(SIGCHLD, SIG_DFL);
};

/// Only an unfiltered process can be let go, should it turn out to conflict with a tracer.
std::vector<bool> filterings_to_try(const schema::JobT& job) {
  if (job.tracer == schema::Tracer::none) return {};
  if (job.tracer != schema::Tracer::any) return {job.tracer == schema::Tracer::seccomp};
  if (job.wrapper || std::ranges::count(job.request->arguments, "-wrapper") != 0) return {false};
  return {true, false};
}

class Supervisor {
 public:
  Supervisor(Launch launch, const Supervision& options)
      : launch_(std::move(launch)), options_(options) {
    std::vector<int> caught(ending_signals.begin(), ending_signals.end());
    caught.push_back(forwarded_signal());
    signals_ = catch_signals(caught, SFD_NONBLOCK);
    // In place, a signal to the process group is for the compiler. The others come from writing to
    // the caller's streams.
    catch_signals({SIGUSR1, SIGUSR2, SIGPIPE, SIGXFSZ});
  }

  std::optional<ProcessOutcome> run() {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    start_compiler();
    out_.writer() = Fd();
    err_.writer() = Fd();
    std::thread watchdog([&] { watch(); });
    reap();
    watchdog.join();
    return abandoned_ || has_let_go_ ? std::nullopt : std::optional(take_outcome());
  }

 private:
  enum class Phase { running, compiler_ended, all_ended };

  void start_compiler() {
    auto observe = [this](const Access& access) {
      const std::scoped_lock lock(mutex_);
      has_let_go_ ? tracer_.value().let_all_go() : options_.observer(access);
    };
    for (const bool is_filtered :
         options_.observer ? filterings_to_try(job_) : std::vector<bool>()) {
      tracer_.emplace(is_filtered, observe);
      fork_compiler();
      execution_.traced = tracer_->attach(compiler_);
      if (execution_.traced) return;
      kill(compiler_, SIGKILL);
      waitpid(compiler_, nullptr, 0);
    }
    tracer_.reset();
    // A launcher below can see a tracer. Without one it has to be told.
    set_variable(launch_.environment, nested_variable, job_.nesting);
    fork_compiler();
  }

  void fork_compiler() {
    compiler_ = fork();
    if (compiler_ < 0) fail_errno("cannot start ", launch_.program);
    if (compiler_ == 0) become_compiler();
  }

  [[noreturn]] void become_compiler() noexcept {
    if (!is_in_place_) setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 1);  // Otherwise the tracer could not read this process.
    inherited_signals_.restore();
    const bool is_merged = is_in_place_ && job_.streams->are_merged;
    dup2(options_.input, STDIN_FILENO);
    dup2(options_.output >= 0 ? options_.output : (is_merged ? err_ : out_).writer().get(),
         STDOUT_FILENO);
    dup2(err_.writer().get(), STDERR_FILENO);
    if (!tracer_ || tracer_->enter(options_.watched_descriptors)) {
      // Unlike execve, this runs a script that has no #! line, as a shell would.
      execvpe(launch_.program.c_str(), exec_list(launch_.arguments).data(),
              exec_list(launch_.environment).data());
      dprintf(STDERR_FILENO, "error: cannot run %s: %s\n", launch_.program.c_str(),
              strerror(errno));
    }
    _exit(127);
  }

  void reap() {
    int status = 0;
    auto wait = [&] { return tracer_ ? tracer_->wait(status) : waitpid(-1, &status, __WALL); };
    for (pid_t process = 0; (process = uninterrupted(wait)) > 0;) {
      if (WIFSTOPPED(status)) {
        if (is_fault(WSTOPSIG(status)) && phase_ == Phase::running) execution_.faulted = true;
        tracer_.value().resume(process, status);
        continue;
      }
      // A tracer hears of each process's end, and not only of its own child's.
      if (WIFSIGNALED(status) && phase_ == Phase::running && !ending_)
        execution_.fatal_signals.insert(WTERMSIG(status));
      if (process == compiler_ && phase_ == Phase::running) {
        execution_.status = status;
        set_phase(Phase::compiler_ended);
      }
    }
    set_phase(Phase::all_ended);
  }

  void set_phase(Phase phase) {
    phase_ = phase;
    eventfd_write(phase_changed_.get(), 1);
  }

  /// Relays what is printed. Ends the tree when time is up or the run is abandoned, and deals with
  /// whatever still runs a while after the compiler has ended.
  void watch() {
    constexpr auto never = Clock::time_point::max();
    const Duration grace(is_in_place_ ? 250 : 2000);
    const Duration longest_wait(options_.memory_limit != 0 ? 100 : 10'000);
    auto deadline = job_.time_limit != 0 ? start_ + Duration(job_.time_limit) : never;
    bool is_in_grace = false;
    while (phase_ != Phase::all_ended || out_.reader() >= 0 || err_.reader() >= 0) {
      if (phase_ != Phase::running && !std::exchange(is_in_grace, true))
        deadline = Clock::now() + grace;
      const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
      const Duration wait = ending_ ? Duration(10) : std::clamp(left, Duration(0), longest_wait);
      const bool can_cancel = !ending_ && !has_let_go_;
      std::array<pollfd, 5> watched{{{out_.reader(), POLLIN, 0},
                                     {err_.reader(), POLLIN, 0},
                                     {phase_changed_.get(), POLLIN, 0},
                                     {can_cancel ? options_.cancel : -1, POLLIN, 0},
                                     {can_cancel ? signals_.get() : -1, POLLIN, 0}}};
      const bool quiet = poll(watched.data(), watched.size(), wait.count()) == 0;
      const auto before = Clock::now();
      if (watched[0].revents != 0) out_.transfer();
      if (watched[1].revents != 0) err_.transfer();
      // Time spent waiting for the caller's reader is not the compiler's.
      if (is_in_grace && deadline != never) deadline += Clock::now() - before;
      if (eventfd_t count = 0; watched[2].revents != 0) eventfd_read(phase_changed_.get(), &count);
      abandoned_ |= watched[3].revents != 0;
      if (watched[4].revents != 0) take_signals();
      check_memory();
      if (!ending_ && Clock::now() >= deadline) {
        execution_.timed_out = phase_ == Phase::running;
        execution_.left_running = !execution_.timed_out;
        deadline = never;
        ending_ = !is_in_place_ || execution_.timed_out || execution_.was_signalled;
        if (!ending_) let_go();
      }
      if (has_let_go_) close_ended_streams();
      if (abandoned_ || execution_.out_of_memory) ending_ = true;
      if (ending_ && phase_ == Phase::all_ended && quiet)
        break;  // Another process holds the pipes.
      if (ending_) end_processes();
    }
  }

  /// In place, it is for the compiler to decide what an ending signal does.
  void take_signals() {
    for (signalfd_siginfo event{}; read(signals_.get(), &event, sizeof event) > 0;) {
      const bool is_forwarded = static_cast<int>(event.ssi_signo) == forwarded_signal();
      const int number = is_forwarded ? event.ssi_int : static_cast<int>(event.ssi_signo);
      struct sigaction action{};
      if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
      abandoned_ |= !is_in_place_;
      execution_.was_signalled = true;
      if (!is_forwarded) {
        group_signals_.insert(number);
      } else if (group_signals_.erase(number) == 0 && phase_ == Phase::running) {
        kill(compiler_, number);
      }
    }
  }

  /// In place, the compiler first gets a moment to remove its temporary and partial files.
  void end_processes() {
    if (is_in_place_ && !kill_time_) signal_children(SIGTERM);
    if (!kill_time_) kill_time_ = Clock::now() + Duration(is_in_place_ ? 200 : 0);
    if (phase_ == Phase::running && Clock::now() < *kill_time_) return;
    if (phase_ == Phase::running && !is_in_place_) kill(-compiler_, SIGKILL);
    signal_children(SIGKILL);
  }

  /// From now on this process must keep nothing of the caller's open that the others have closed.
  void let_go() {
    const std::scoped_lock lock(mutex_);
    has_let_go_ = true;
    options_.on_process_left(take_outcome());
    for (const int number : inheritable_descriptors()) close(number);
    dup2(null_.get(), STDIN_FILENO);
  }

  void close_ended_streams() {
    if (out_.reader() < 0) dup2(null_.get(), STDOUT_FILENO);
    if (err_.reader() < 0) dup2(null_.get(), STDERR_FILENO);
  }

  void check_memory() {
    if (options_.memory_limit == 0 || Clock::now() < next_memory_check_) return;
    next_memory_check_ = Clock::now() + Duration(90);
    uint64_t total = 0;
    for (const auto& it : all_processes()) total += it.id == getpid() ? 0 : it.resident_bytes;
    execution_.out_of_memory |= total > options_.memory_limit;
  }

  ProcessOutcome take_outcome() {
    ProcessOutcome outcome = execution_;
    outcome.out = std::exchange(out_.text(), {});
    outcome.err = std::exchange(err_.text(), {});
    outcome.truncated = out_.is_truncated() || err_.is_truncated();
    outcome.lost_output = out_.error() == EPIPE || err_.error() == EPIPE;
    // The compiler would have met this error itself, had it written straight to the caller's file.
    if (const int error = out_.error(); error != 0 && outcome.status == 0) {
      outcome.lost_output = true;
      outcome.status = error == EPIPE ? SIGPIPE : W_EXITCODE(1, 0);
      if (error != EPIPE)
        dprintf(STDERR_FILENO, "kiln: cannot write to standard output: %s\n", strerror(error));
    }
    rusage usage{};
    getrusage(RUSAGE_CHILDREN, &usage);
    outcome.peak_memory = static_cast<uint64_t>(usage.ru_maxrss) << 10;
    outcome.duration = std::chrono::ceil<Duration>(Clock::now() - start_);
    return outcome;
  }

  Launch launch_;
  const Supervision& options_;
  const schema::JobT& job_ = options_.job;
  const bool is_in_place_ = options_.on_process_left != nullptr;
  StreamRelay out_{is_in_place_ ? STDOUT_FILENO : -1, relays_output(job_)};
  StreamRelay err_{is_in_place_ ? STDERR_FILENO : -1, relays_output(job_)};
  Fd null_ = is_in_place_ ? open_file("/dev/null", O_RDWR) : Fd();
  const InheritedSignals& inherited_signals_ = InheritedSignals::save();
  Fd signals_;
  std::set<int> group_signals_;  ///< Those that the launcher has yet to forward, needlessly.
  Fd phase_changed_{eventfd(0, EFD_CLOEXEC)};
  std::optional<Tracer> tracer_;
  pid_t compiler_ = 0;
  std::mutex mutex_;                  ///< Held while the observer runs.
  std::atomic<bool> ending_ = false;  ///< The signals that processes now get are Kiln's own.
  std::atomic<Phase> phase_ = Phase::running;
  bool abandoned_ = false;
  bool has_let_go_ = false;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> kill_time_;
  Clock::time_point next_memory_check_;
  ProcessOutcome execution_;
};

}  // namespace

std::optional<ProcessOutcome> supervise(const Launch& launch, const Supervision& options) {
  return Supervisor(launch, options).run();
}

}  // namespace kiln::toolchain
