#include "toolchain/trace/ignored.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"

namespace kiln::toolchain {
namespace {

// clang-format off
constexpr auto ignored_paths = std::to_array<std::string_view>({
    // Sinks, and the seeds of temporary names and hash tables.
    "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/stdout",
    "/dev/stderr",
    // A process's view of itself.
    "/proc/self", "/proc/thread-self", "/dev/fd",
    // The machine's size and policies, for allocators and thread pools.
    "/proc/meminfo", "/proc/stat", "/proc/sys", "/proc/filesystems", "/proc/mounts",
    "/sys/fs/cgroup", "/sys/fs/selinux", "/sys/kernel/mm", "/sys/devices/system/node",
    // The processor, which is in the key wherever it matters.
    "/proc/cpuinfo", "/sys/devices/system/cpu",
    // The time zone, which matters only with the clock.
    "/etc/localtime",
    // A shell's look-up of the user's name.
    "/var/run/nscd/socket", "/run/systemd/userdb",
});
// clang-format on

bool is_process_directory(std::string_view path) {
  return path.starts_with("/proc/") && path.size() > 6 && path[6] >= '0' && path[6] <= '9';
}

}  // namespace

bool is_ignored(std::string_view path) {
  return is_process_directory(path) ||
         std::ranges::any_of(ignored_paths, [&](auto ignored) { return is_within(path, ignored); });
}

}  // namespace kiln::toolchain
