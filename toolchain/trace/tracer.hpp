// The two ways to see a process tree's system calls.
#pragma once

#include <sys/types.h>

#include <memory>

#include "toolchain/trace/system_calls.hpp"

namespace kiln::toolchain {

/// Made before a fork. The observer is called for one access at a time, before that access happens,
/// and never after the tracer is destroyed. This base class sees nothing.
class Tracer {
 public:
  virtual ~Tracer() = default;

  /// In the child, just before exec. False if the kernel refuses, and the child then exits.
  virtual bool enter() { return true; }
  /// In the parent. False if the child was refused.
  virtual bool attach(pid_t /*child*/) { return true; }
  /// For each stop that `waitpid` reports.
  virtual void resume(pid_t /*process*/, int /*status*/) {}
};

/// Stops only the calls that matter. Refused under another such tracer, and in some containers.
std::unique_ptr<Tracer> make_seccomp_tracer(Observer observer);
/// Stops every call twice. Refused under a debugger.
std::unique_ptr<Tracer> make_ptrace_tracer(Observer observer);

}  // namespace kiln::toolchain
