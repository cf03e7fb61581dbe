// The statuses of the paths that a daemon watches, as they were when it answered a request. A
// client looks here first, and calls `stat` only for the paths that are missing.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/memory.hpp"
#include "schema/statuses_generated.h"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {

struct PathStatus {
  Status itself;
  Status followed;
  std::string link;  ///< Empty unless it is a symlink.

  static PathStatus of(const std::string& path);
  bool operator==(const PathStatus&) const = default;
};

class StatusTable {
 public:
  /// A sealed file, which holds for processes that see the file system as this one does.
  static Fd encode(const std::map<std::string_view, const PathStatus*>& statuses);

  /// A table with no paths.
  StatusTable() = default;
  /// It has no paths either if it is for another view than `view`, or another root directory.
  /// Throws if the file is malformed.
  StatusTable(const Fd& file, uint64_t view);

  /// It is quickest when paths are asked for in order, as a trace has them.
  std::optional<PathStatus> find(std::string_view path);

  /// Has find() note, from now on, the absolute paths that the table lacks.
  void note_unwatched() { room_ = max_unwatched_bytes; }
  [[nodiscard]] std::vector<std::string> take_unwatched() { return std::move(unwatched_); }

 private:
  /// As many as a socket takes at once, since a launcher does not stay to send the rest.
  static constexpr ptrdiff_t max_unwatched_bytes = 96 << 10;

  const schema::WatchedPath* find_row(std::string_view path);

  Mapping mapping_;
  const schema::StatusTable* table_ = nullptr;
  uint32_t next_ = 0;  ///< Where the last search ended.
  std::vector<std::string> unwatched_;
  ptrdiff_t room_ = 0;  ///< For more of those, in bytes.
};

}  // namespace kiln::toolchain
