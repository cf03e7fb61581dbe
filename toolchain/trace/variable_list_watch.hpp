// Notices a program that goes through its list of variables itself, and so without `getenv`.
//
// Every program is given that list, as `environ` and as the third argument of `main`, and reading
// it takes no call. So the tracer sets a hardware watchpoint on its first entry. Handing the list
// to `execve` does not trigger it, since only the kernel reads it then.
//
// A watchpoint raises SIGTRAP, and the kernel unblocks that signal and resets its action to do so.
// The watch puts the mask back, and gives up on a program that has an action of its own.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>
#include <set>

#include "toolchain/trace/system_calls.hpp"

namespace kiln::toolchain {

/// Each function is for a thread that is in a ptrace stop, and that stops at every system call.
class VariableListWatch {
 public:
  /// Watches a program that has just started, whose list is at `address`. False if the processor or
  /// the kernel has no watchpoint to give, or if the process ignores SIGTRAP.
  bool start(pid_t process, uint64_t address);
  void stop(pid_t thread);
  /// Watches the copy that `setenv` has made, too. False if that cannot be done.
  bool follow(pid_t thread, uint64_t address);
  /// Call as a system call begins. False if it has ended the watch.
  bool note_call(const SystemCall& call);
  /// Call as one returns.
  void note_return(pid_t thread);

  // A new thread or process inherits no watchpoint, and these two stops come in either order.
  void note_creation(pid_t creator);
  /// False if the thread should be watched, and cannot be. Later calls for it do nothing.
  bool note_first_stop(pid_t thread);

  enum class Reader { nobody, c_library, program };
  /// For a thread that SIGTRAP has stopped. With `nobody`, the signal is the program's own.
  Reader reader_of_list(pid_t thread);

 private:
  struct Watch {
    std::array<uint64_t, 2> addresses;  ///< The first list, and the present one.
    bool blocks_trap = false;
    uint64_t library_instruction = 0;  ///< The last reader in the C library, which often repeats.
  };
  std::map<pid_t, Watch> watches_;
  std::set<pid_t> started_;
};

}  // namespace kiln::toolchain
