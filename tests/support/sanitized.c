// scripts/sanitize links this into every program, so that Kiln's own code need not know of it.

#include <errno.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(*-reserved-identifier, readability-identifier-naming): the runtimes choose the names.

/// A test preloads a library of its own.
const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }
const char* __ubsan_default_options(void) { return "print_stacktrace=1:halt_on_error=1"; }
const char* __tsan_default_options(void) { return "die_after_fork=0:atexit_sleep_ms=0"; }

/// The search for leaks passes over glibc's thread-local blocks, and its note of that is no report.
const char* __lsan_default_options(void) { return "print_suppressions=0"; }

/// TSan cannot see the lock under which the dynamic loader allocates and frees, or that a forked
/// child overwrites the engine's lock with an unlocked one.
const char* __tsan_default_suppressions(void) {
  return "called_from_lib:^/lib*/ld-linux\nmutex:fork_lock";
}

/// The search for leaks traces its own process. It cannot in the sandbox, under another tracer, or
/// where a test has ptrace refused or has left it no thread to start.
int __lsan_is_turned_off(void) {
  struct rlimit threads;
  if (getrlimit(RLIMIT_NPROC, &threads) != 0 || threads.rlim_cur < 32) return 1;
  if (ptrace(PTRACE_ATTACH, 0, NULL, NULL) != 0 && errno != ESRCH) return 1;
  FILE* status = fopen("/proc/self/status", "re");
  if (status == NULL) return 1;
  char line[256];
  char tracer = '0';
  while (fgets(line, sizeof line, status) != NULL) sscanf(line, "TracerPid: %c", &tracer);
  fclose(status);
  return tracer != '0' || prctl(PR_GET_DUMPABLE) != 1;
}

/// A sanitizer's shadow memory counts as terabytes of data.
int __wrap_setrlimit(int resource, const struct rlimit* limit) {
  return resource == RLIMIT_DATA ? 0 : (int)syscall(SYS_prlimit64, 0, resource, limit, NULL);
}

// NOLINTEND(*-reserved-identifier, readability-identifier-naming)
