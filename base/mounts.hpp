// The file systems that are mounted where this process can see them.
#pragma once

#include <string>
#include <vector>

namespace kiln {

/// It polls as POLLPRI once after each change.
inline constexpr const char* mount_table_path = "/proc/self/mountinfo";

struct MountedFileSystem {
  std::string id;      ///< The number that `statx` gives for STATX_MNT_ID.
  std::string device;  ///< MAJOR:MINOR.
  std::string type;
};

/// Empty if the table cannot be read.
std::vector<MountedFileSystem> read_mounts();

}  // namespace kiln
