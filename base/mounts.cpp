#include "base/mounts.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln {

std::vector<MountedFileSystem> read_mounts() {
  std::vector<MountedFileSystem> mounts;
  const std::string table = try_read_file(mount_table_path).value_or("");
  for (const std::string_view line : split(table, "\n")) {  // ID PARENT DEVICE ... - TYPE ...
    const auto fields = split(line, " ");
    const auto dash = std::ranges::find(fields, "-");
    if (fields.end() - dash > 1 && fields.size() > 2)
      mounts.push_back({std::string(fields[0]), std::string(fields[2]), std::string(dash[1])});
  }
  return mounts;
}

}  // namespace kiln
