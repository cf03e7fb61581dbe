#include "toolchain/trace/variable_list_watch.hpp"

#include <sys/ptrace.h>
#include <sys/user.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "toolchain/trace/program_inspection.hpp"

namespace kiln::toolchain {
namespace {

/// Zero clears the watchpoint.
bool set_watchpoint([[maybe_unused]] pid_t thread, [[maybe_unused]] uint64_t address) {
#if defined(__x86_64__)
  constexpr uint64_t any_access_to_8_bytes = 0xb0001;
  auto set_register = [&](size_t number, uint64_t value) {
    return ptrace(PTRACE_POKEUSER, thread, offsetof(user, u_debugreg) + 8 * number, value) == 0;
  };
  return address == 0 ? set_register(7, 0)
                      : set_register(0, address) && set_register(7, any_access_to_8_bytes);
#else
  return false;
#endif
}

/// A number in /proc/PID/status.
uint64_t status_field(pid_t thread, std::string_view name, int base) {
  const std::string text = try_read_file(concat("/proc/", thread, "/status")).value_or("");
  const size_t at = text.find(concat('\n', name, ':'));
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size() + 2], nullptr, base);
}

}  // namespace

bool VariableListWatch::start(pid_t process, uint64_t address) {
  const uint64_t unwanted =
      status_field(process, "SigBlk", 16) | status_field(process, "SigIgn", 16);
  if ((unwanted & (1 << (SIGTRAP - 1))) != 0 || !set_watchpoint(process, address)) return false;
  watches_[process] = {address};
  return true;
}

void VariableListWatch::stop(pid_t thread) {
  if (watches_.erase(thread) != 0) set_watchpoint(thread, 0);
}

void VariableListWatch::note_creation(pid_t creator) {
  const auto watch = watches_.find(creator);
  unsigned long created = 0;
  if (watch == watches_.end() || ptrace(PTRACE_GETEVENTMSG, creator, nullptr, &created) != 0)
    return;
  if (!started_.contains(created)) watches_[created] = watch->second;
}

bool VariableListWatch::note_first_stop(pid_t thread) {
  if (!started_.insert(thread).second || watches_.empty()) return true;
  if (!watches_.contains(thread)) {  // Its creator may be waiting to be noted.
    const auto process = static_cast<pid_t>(status_field(thread, "Tgid", 10));
    const auto creator =
        watches_.find(process != thread ? process : status_field(thread, "PPid", 10));
    if (creator == watches_.end()) return true;
    watches_[thread] = creator->second;
  }
  return set_watchpoint(thread, watches_[thread].address);
}

VariableListWatch::Reader VariableListWatch::reader_of_list(pid_t thread) {
  const auto watch = watches_.find(thread);
  siginfo_t signal{};
  if (watch == watches_.end() || ptrace(PTRACE_GETSIGINFO, thread, nullptr, &signal) != 0 ||
      signal.si_code != TRAP_HWBKPT) {
    return Reader::nobody;
  }
  const auto instruction = reinterpret_cast<uint64_t>(signal.si_addr);
  if (instruction == watch->second.library_instruction) return Reader::c_library;
  const auto code = mapped_file_at(signal.si_addr, concat(thread));
  if (code && is_c_library(code->path)) {
    watch->second.library_instruction = instruction;
    return Reader::c_library;
  }
  stop(thread);
  return Reader::program;
}

}  // namespace kiln::toolchain
