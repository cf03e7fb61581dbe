// How much of the machine this process may use.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace kiln {

/// How many processors this process may run on, whatever its quota.
uint64_t available_processors();

/// The share of the machine that a process has, by its affinity and its control groups, of either
/// version. A job of Slurm's, or a container, has its own.
struct Allocation {
  /// Nothing if the process cannot be seen. `root` is put before /proc and /sys.
  static std::optional<Allocation> of(pid_t process, const std::string& root = "");
  static Allocation own();

  uint64_t processors = 0;
  uint64_t memory = 0;
  uint64_t id = 0;  ///< Equal for processes that compete for the same processors and memory.

  auto operator<=>(const Allocation&) const = default;
};

/// Undoes what it may of the affinity, the priority and the hard limits that this process
/// inherited.
void shed_inherited_limits();
/// Whether none of that process's hard limits is lower than this one's, and one is higher.
bool has_higher_limits(pid_t process);
/// Raises the limits on descriptors, file size, memory and processor time to their hard limits.
void raise_soft_limits();
uint64_t descriptor_limit();
/// Whether half of the descriptors are in use, given the number of one that was just opened.
bool descriptors_are_scarce(int newest);
struct ThreadCounts {
  uint64_t runnable = 0;  ///< Those that are running, or waiting for a processor.
  uint64_t all = 0;
};
/// The whole machine's threads. `root` is put before /proc.
ThreadCounts count_threads(const std::string& root = "");
/// Whether a build could reach this user's limit on threads and processes, or a control group's.
/// `root` is put before /proc and /sys.
bool threads_are_scarce(const std::string& root = "");
/// Throws, with the limit's name, if one of those limits is so near that a daemon or a tracer might
/// take the last processes that a compiler needs.
void require_spare_threads();

}  // namespace kiln
