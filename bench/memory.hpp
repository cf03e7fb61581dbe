// What a process's memory comes to, for benchmarks.
#pragma once

#include <sys/types.h>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::bench {

/// `field` is of /proc/PID/status: VmRSS for what is resident now, or VmHWM for its peak.
inline double megabytes_of(pid_t process, std::string_view field) {
  const std::string status = read_file(concat("/proc/", process, "/status"));
  return std::stod(status.substr(status.find(field) + field.size() + 1)) * 1024 / 1e6;
}

}  // namespace kiln::bench
