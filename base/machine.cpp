#include "base/machine.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln {
namespace {

constexpr std::array resources{RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU};

constexpr rlim_t enough_descriptors = 4096;

/// Room for the masks of machines with more processors than one cpu_set_t holds.
using ProcessorMask = std::array<cpu_set_t, 8>;

/// The numbers in a control group's file. "max" and -1, which mean no limit, give zero.
std::array<uint64_t, 2> numbers_in(const std::string& path) {
  std::array<uint64_t, 2> numbers{};
  const std::string text = try_read_file(path).value_or("");
  const std::vector<std::string_view> words = split(text, " \n");
  for (size_t i = 0; i < std::min(words.size(), numbers.size()); ++i)
    std::from_chars(words[i].begin(), words[i].end(), numbers.at(i));
  return numbers;
}

/// What one control group allows, by the files of both versions. Zero is no limit.
Allocation limits_in(const std::string& group) {
  auto [quota, period] = numbers_in(group + "/cpu.max");
  if (period == 0) {
    quota = numbers_in(group + "/cpu.cfs_quota_us")[0];
    period = numbers_in(group + "/cpu.cfs_period_us")[0];
  }
  return {.processors = period == 0 ? 0 : (quota + period - 1) / period,
          .memory = std::max(numbers_in(group + "/memory.max")[0],
                             numbers_in(group + "/memory.limit_in_bytes")[0])};
}

/// The directories of the groups that may limit a process's processor time, memory or threads,
/// outermost last. A container may have its own group mounted as the root, so that only the last
/// exists.
std::vector<std::string> groups_in(std::string_view memberships, const std::string& root) {
  std::vector<std::string> groups;
  for (const std::string_view line : split(memberships, "\n")) {  // ID:CONTROLLER,...:PATH
    const size_t path = line.find(":/");
    if (path == std::string_view::npos) continue;
    for (const std::string_view controller : split(line.substr(0, path), ":,")) {
      if (!controller.empty() && controller != "cpu" && controller != "memory" &&
          controller != "pids")
        continue;
      for (std::string_view group = line.substr(path + 1);; group = directory_name(group)) {
        groups.push_back(concat(root, "/sys/fs/cgroup/", controller, group));
        if (group == "/") break;
      }
    }
  }
  return groups;
}

uint64_t users_thread_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  return limit.rlim_cur;
}

/// Root of a user namespace is not, and to it /proc belongs to another user.
bool is_root_of_machine() {
  struct stat proc{};
  return getuid() == 0 && stat("/proc", &proc) == 0 && proc.st_uid == 0;
}

/// Of the processes that this one can see.
uint64_t users_threads() {
  uint64_t threads = 0;
  for (const std::string& name : names_in("/proc")) {
    struct stat tasks{};  // As any directory, it has two links, and one for each below it.
    if (std::isdigit(name.front()) != 0 &&
        stat(concat("/proc/", name, "/task").c_str(), &tasks) == 0 && tasks.st_uid == getuid())
      threads += tasks.st_nlink - 2;
  }
  return threads;
}

/// Whether one of this process's control groups has room for fewer than `wanted` more threads.
bool is_near_limit_of_group(uint64_t wanted, const std::string& root) {
  const auto memberships = try_read_file(concat(root, "/proc/", getpid(), "/cgroup"));
  return std::ranges::any_of(
      groups_in(memberships.value_or(""), root), [&](const std::string& group) {
        const uint64_t most = numbers_in(group + "/pids.max")[0];
        return most != 0 && most < numbers_in(group + "/pids.current")[0] + wanted;
      });
}

}  // namespace

uint64_t available_processors() {
  ProcessorMask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
    return std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
  return CPU_COUNT_S(sizeof mask, mask.data());
}

std::optional<Allocation> Allocation::of(pid_t process, const std::string& root) {
  ProcessorMask mask{};
  if (process <= 0 || sched_getaffinity(process, sizeof mask, mask.data()) != 0)
    return std::nullopt;
  Allocation allocation{static_cast<uint64_t>(CPU_COUNT_S(sizeof mask, mask.data())),
                        static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE)};
  Hasher identity;
  identity.add(bytes_of(mask));
  const auto memberships = try_read_file(concat(root, "/proc/", process, "/cgroup"));
  for (const std::string& group : groups_in(memberships.value_or(""), root)) {
    const Allocation limits = limits_in(group);
    for (const auto part : {&Allocation::processors, &Allocation::memory}) {
      if (limits.*part == 0 || limits.*part >= allocation.*part) continue;
      allocation.*part = limits.*part;
      identity.field('g', group);
    }
  }
  allocation.id = identity.finish().prefix();
  return allocation;
}

Allocation Allocation::own() {
  return of(getpid()).value_or(Allocation{available_processors(), UINT64_MAX});
}

void shed_inherited_limits() {
  for (const auto resource : resources) {
    const rlim_t most = resource == RLIMIT_NOFILE ? enough_descriptors : RLIM_INFINITY;
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_max < most) {
      limit = {most, most};
      setrlimit(resource, &limit);
    }
  }
  ProcessorMask mask;
  std::memset(mask.data(), 0xff, sizeof mask);
  sched_setaffinity(0, sizeof mask, mask.data());
  if (getpriority(PRIO_PROCESS, 0) > 0) setpriority(PRIO_PROCESS, 0, 0);
}

bool has_higher_limits(pid_t process) {
  bool is_higher = false;
  for (const auto resource : resources) {
    rlimit own{};
    rlimit other{};
    if (process <= 0 || getrlimit(resource, &own) != 0 ||
        prlimit(process, resource, nullptr, &other) != 0)
      return false;
    if (resource == RLIMIT_NOFILE && std::min(own.rlim_max, other.rlim_max) >= enough_descriptors)
      continue;
    if (other.rlim_max < own.rlim_max) return false;
    is_higher |= other.rlim_max > own.rlim_max;
  }
  return is_higher;
}

void raise_soft_limits() {
  for (const auto resource : resources) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

uint64_t descriptor_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

bool descriptors_are_scarce(int newest) {
  return newest >= 32 && static_cast<uint64_t>(newest) > descriptor_limit() / 2;
}

ThreadCounts count_threads(const std::string& root) {
  std::array<char, 128> text{};  // LOAD LOAD LOAD RUNNABLE/ALL ...
  const Fd file = try_open(root + "/proc/loadavg", O_RDONLY);
  const ssize_t size = read(file.get(), text.data(), text.size());
  const auto fields = split({text.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, " /");
  ThreadCounts counts;
  if (fields.size() < 5) return counts;
  std::from_chars(fields[3].begin(), fields[3].end(), counts.runnable);
  std::from_chars(fields[4].begin(), fields[4].end(), counts.all);
  return counts;
}

bool threads_are_scarce(const std::string& root) {
  constexpr uint64_t most_for_a_build = 256;
  // The user's threads may not all be visible, but are among the machine's.
  return users_thread_limit() < count_threads(root).all + most_for_a_build ||
         is_near_limit_of_group(most_for_a_build, root);
}

void require_spare_threads() {
  constexpr uint64_t wanted = 32;
  const uint64_t limit = users_thread_limit();
  // The limit does not bind root. Counting takes a call for each process, so it comes last.
  if (limit < count_threads().all + wanted && !is_root_of_machine() &&
      limit < users_threads() + wanted)
    fail("this user is within ", wanted, " processes of ulimit -u, which is ", limit);
  if (is_near_limit_of_group(wanted, ""))
    fail("this control group is within ", wanted, " processes of its pids.max");
}

}  // namespace kiln
