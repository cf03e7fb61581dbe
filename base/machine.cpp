#include "base/machine.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln {

uint64_t available_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
}

uint64_t available_memory() {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const std::string groups = try_read_file("/proc/self/cgroup").value_or("");
  for (std::string_view line : split(groups, "\n")) {
    if (!line.starts_with("0::/")) continue;
    for (std::string_view group = line.substr(3);; group = directory_name(group)) {
      const auto text = try_read_file(concat("/sys/fs/cgroup", group, "/memory.max")).value_or("");
      uint64_t limit = bytes;
      std::from_chars(text.data(), text.data() + text.size(), limit);
      bytes = std::min(bytes, limit);
      if (group == "/") break;
    }
  }
  return bytes;
}

void raise_soft_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU}) {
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

}  // namespace kiln
