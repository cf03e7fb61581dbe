#include "base/process.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <tuple>

#include <climits>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/process_table.hpp"

/// glibc's other name for `vfork`. ThreadSanitizer replaces the usual one with `fork`, whose
/// handlers would wait for locks that the caller holds.
extern "C" [[gnu::returns_twice]] pid_t plain_vfork() noexcept __asm__("__vfork");

namespace kiln {
namespace {

/// Gives a signal its default action, if it is not ignored or if `even_if_ignored`.
void reset_signal(int number, bool even_if_ignored) {
  using Action = std::array<sighandler_t, 4>;  // The kernel's, which starts with the handler.
  constexpr size_t mask_size = NSIG / CHAR_BIT;
  Action action{};
  if (!even_if_ignored) syscall(SYS_rt_sigaction, number, nullptr, &action, mask_size);
  if (action[0] == SIG_IGN) return;
  action = {};
  syscall(SYS_rt_sigaction, number, &action, nullptr, mask_size);
}

/// Closes every descriptor above the standard three. Allocates nothing.
bool close_other_descriptors() {
  if (syscall(SYS_close_range, 3, ~0U, 0) == 0) return true;
  syscall(SYS_close, 3);  // Before Linux 5.9 they must be listed, which takes a free one.
  const long listing =
      syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (listing < 0) return false;
  alignas(dirent64) std::array<char, 4096> rows;
  long size = 0;
  while ((size = syscall(SYS_getdents64, listing, rows.data(), rows.size())) > 0) {
    for (long at = 0; at < size;) {
      const auto& row = reinterpret_cast<const dirent64&>(rows[at]);
      const long number = std::strtol(row.d_name, nullptr, 10);
      if (number > 2 && number != listing) syscall(SYS_close, number);
      at += row.d_reclen;
    }
  }
  return size == 0;
}

/// Starts a program as `posix_spawn` does, which in glibc 2.28 can neither close all descriptors
/// nor change directory. Until its `execve` the child shares the caller's memory, so all that it
/// needs is made beforehand. For signals and descriptors it uses `syscall`, since a sanitizer's
/// versions of those functions would change its records of the caller.
class Spawner {
 public:
  explicit Spawner(const Launch& launch)
      : launch_(launch),
        arguments_(exec_list(launch.arguments)),
        environment_(exec_list(launch.environment)) {
    sigemptyset(&signal_mask_);
    if (!is_isolated()) pthread_sigmask(SIG_SETMASK, nullptr, &signal_mask_);
    for (int target = 0; is_isolated() && target < 3; ++target) {
      const bool is_null = launch.descriptors[target] < 0;
      const Fd null(is_null ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1);
      if (is_null && !null) fail_errno("cannot run ", launch.program);
      streams_[target] =
          Fd(fcntl(is_null ? null.get() : launch.descriptors[target], F_DUPFD_CLOEXEC, 3));
      if (!streams_[target]) fail_errno("cannot run ", launch.program);
    }
  }

  pid_t start() {
    const BlockedSignals blocked;
    const pid_t child = plain_vfork();
    if (child == 0) {
      if (prepare_child()) execve(launch_.program.c_str(), arguments_.data(), environment_.data());
      error_ = errno;
      syscall(SYS_exit_group, 127);
    }
    if (child > 0 && error_ == 0) return child;
    if (child > 0) {
      waitpid(child, nullptr, 0);
      errno = error_;
    }
    fail_errno("cannot run ", launch_.program);
  }

 private:
  [[nodiscard]] bool is_isolated() const { return launch_.inherits_with < 0; }

  [[nodiscard]] bool prepare_child() const {
    // None of the caller's handlers may run in the child, once its signals are let through.
    for (int number = 1; number < NSIG; ++number) reset_signal(number, is_isolated());
    if (is_isolated()) {
      for (int target = 0; target < 3; ++target) {
        if (syscall(SYS_dup3, streams_[target].get(), target, 0) < 0) return false;
      }
      if (!close_other_descriptors() || setpgid(0, 0) != 0) return false;
    } else if (fcntl(launch_.inherits_with, F_SETFD, 0) != 0) {
      return false;
    }
    return (launch_.directory.empty() || chdir(launch_.directory.c_str()) == 0) &&
           sigprocmask(SIG_SETMASK, &signal_mask_, nullptr) == 0;
  }

  const Launch& launch_;
  std::vector<char*> arguments_;
  std::vector<char*> environment_;
  std::array<Fd, 3> streams_;  ///< Above 2, so that placing one cannot overwrite the next.
  sigset_t signal_mask_{};
  volatile int error_ = 0;  ///< Written by the child.
};

/// Leaves a child to be reaped by its owner.
bool has_ended(pid_t process) {
  siginfo_t event{};
  if (waitid(P_PID, process, &event, WEXITED | WNOHANG | WNOWAIT) == 0) return event.si_pid != 0;
  const auto status = process_status(process);
  return !status || (status->state == 'Z' && status_field(process, "Threads", 10) <= 1);
}

}  // namespace

std::string_view environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<std::string> current_environment() {
  std::vector<std::string> variables;
  for (char** at = environ; at != nullptr && *at != nullptr; ++at) variables.emplace_back(*at);
  return variables;
}

void set_variable(std::vector<std::string>& environment, std::string_view name,
                  std::string_view value) {
  std::string prefix = concat(name, '=');
  std::erase_if(environment, [&](const std::string& old) { return old.starts_with(prefix); });
  environment.push_back(prefix.append(value));
}

std::vector<char*> exec_list(std::span<const std::string> words) {
  std::vector<char*> list;
  list.reserve(words.size() + 1);
  for (const std::string& word : words) list.push_back(const_cast<char*>(word.c_str()));
  list.push_back(nullptr);
  return list;
}

BlockedSignals::BlockedSignals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

BlockedSignals::~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

Child::Child(const Launch& launch) : pid_(Spawner(launch).start()) {}

bool ends_within(pid_t process, uint64_t milliseconds) {
  using std::chrono::steady_clock;
  const int limit = static_cast<int>(std::min<uint64_t>(milliseconds, INT_MAX));
  if (const Fd handle(static_cast<int>(syscall(SYS_pidfd_open, process, 0))); handle) {
    pollfd ended{handle.get(), POLLIN, 0};
    return uninterrupted([&] { return poll(&ended, 1, limit); }) != 0;
  }
  // Before Linux 5.3, and under some containers' profiles, there is no descriptor to wait on.
  const auto start = steady_clock::now();
  while (!has_ended(process)) {
    const auto waited = steady_clock::now() - start;
    if (waited >= std::chrono::milliseconds(limit)) return false;
    std::this_thread::sleep_for(std::clamp<steady_clock::duration>(
        waited / 8, std::chrono::microseconds(100), std::chrono::milliseconds(20)));
  }
  return true;
}

int Child::wait() {
  if (!std::exchange(reaped_, true)) uninterrupted([&] { return waitpid(pid_, &status_, 0); });
  return status_;
}

std::string find_own_program(std::string_view relative) {
  std::vector<std::string> candidates;
  if (auto self = mapped_file_at(reinterpret_cast<const void*>(&find_own_program))) {
    // This code is in PREFIX/lib, PREFIX/bin, PREFIX/lib/TRIPLET or PREFIX/libexec/kiln.
    std::string_view above = directory_name(directory_name(self->path));
    candidates = {concat(above, '/', relative), concat(directory_name(above), '/', relative)};
  }
  candidates.push_back(concat(KILN_INSTALL_PREFIX "/", relative));
  for (std::string& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) == 0) return std::move(candidate);
  }
  fail("cannot find Kiln's program ", base_name(relative), " at ", join(candidates, " or "));
}

}  // namespace kiln
