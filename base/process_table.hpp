// Other processes, as /proc shows them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kiln {

struct ProcessStatus {
  pid_t id = 0;
  pid_t parent = 0;
  std::string name;
  char state = '?';         ///< The letter that `ps` shows.
  uint64_t used_ticks = 0;  ///< Processor time, including that of reaped children.
  uint64_t resident_bytes = 0;

  /// Whether a signal or a tracer has stopped the process.
  [[nodiscard]] bool is_stopped() const { return state == 'T' || state == 't'; }
};

std::optional<ProcessStatus> process_status(pid_t process);
std::vector<ProcessStatus> all_processes();
/// A number in /proc/PID/status, such as "PPid", or zero if there is none. Process 0 is this one.
uint64_t status_field(pid_t process, std::string_view name, int base);
std::vector<std::string> arguments_of_process(pid_t process);
/// The value that a process's program was started with. Of several, the last.
std::optional<std::string> variable_of_process(pid_t process, std::string_view name);
/// The process that traces this one, if it runs a program of that name. Otherwise zero.
pid_t tracer_named(std::string_view program);
/// The process that holds a `flock` on this file or directory; zero if none can be seen to.
pid_t holder_of_lock(const std::string& path);

/// Tells a process tree that is at work from one that is not, by looking at it now and then.
class ProgressMonitor {
 public:
  /// Every state but `working` means that the tree has used no processor time since the last look.
  enum class State { working, idle, descendant_stopped, root_stopped };

  /// `patience` is how many looks in a row must find no progress. They are counted, not timed, so
  /// that time in which the caller was stopped too is not held against the tree. The first process
  /// that is named `supervisor` wakes by a timer, and what it does is no progress.
  ProgressMonitor(pid_t root, int patience, std::string supervisor = "")
      : root_(root), patience_(patience), supervisor_(std::move(supervisor)) {}

  /// Counts another process and its descendants as the root's.
  void add_tree(pid_t top) { other_top_ = top; }
  /// For a root that watches itself: says how many ticks each look may cost it.
  void set_cost_of_look(uint64_t ticks) { cost_of_look_ = ticks; }
  /// `processes` is from all_processes().
  State look(const std::vector<ProcessStatus>& processes);
  /// How many full periods of `patience` looks have passed with no progress.
  [[nodiscard]] int idle_periods() const { return idle_looks_ / patience_; }

 private:
  pid_t root_;
  pid_t other_top_ = 0;
  int patience_;
  std::string supervisor_;
  int idle_looks_ = 0;
  uint64_t used_ticks_ = 0;
  uint64_t cost_of_look_ = 0;
  std::vector<pid_t> members_;
};

}  // namespace kiln
