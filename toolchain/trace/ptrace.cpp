#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "toolchain/trace/tracer.hpp"

namespace kiln::toolchain {
namespace {

constexpr int system_call_stop = SIGTRAP | 0x80;

class PtraceTracer final : public Tracer {
 public:
  explicit PtraceTracer(Observer observer) : observer_(std::move(observer)) {}

  bool enter() override {
    return ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 && raise(SIGSTOP) == 0;
  }

  bool attach(pid_t child) override {
    siginfo_t event{};
    uninterrupted([&] { return waitid(P_PID, child, &event, WEXITED | WSTOPPED | WNOWAIT); });
    constexpr long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                             PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
    return event.si_code == CLD_TRAPPED && ptrace(PTRACE_SETOPTIONS, child, nullptr, options) == 0;
  }

  void resume(pid_t process, int status) override {
    const int stop = WSTOPSIG(status);
    if (stop == system_call_stop) report(process);
    // Each new process starts with a SIGSTOP, and an event comes as a SIGTRAP. Both are ours.
    const bool ours = stop == system_call_stop || stop == SIGSTOP || status >> 16 != 0;
    ptrace(PTRACE_SYSCALL, process, nullptr, static_cast<long>(ours ? 0 : stop));
  }

 private:
  void report(pid_t process) {
    __ptrace_syscall_info info{};
    if (ptrace(PTRACE_GET_SYSCALL_INFO, process, sizeof info, &info) < 0) {
      if (errno != ESRCH) observer_({Effect::unknown, process});
    } else if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
      SystemCall call{
          process, info.arch, static_cast<long>(info.entry.nr), info.instruction_pointer, {}};
      std::ranges::copy(info.entry.args, call.arguments.begin());
      decode(call, observer_);
    }
  }

  Observer observer_;
};

}  // namespace

std::unique_ptr<Tracer> make_ptrace_tracer(Observer observer) {
  return std::make_unique<PtraceTracer>(std::move(observer));
}

}  // namespace kiln::toolchain
