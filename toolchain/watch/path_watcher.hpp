// Keeps the statuses of paths true, by asking inotify about everything that could change one.
//
// A path is followed from the root, a name at a time, and each directory is watched before a name
// is looked up in it. So any later change to where the path leads has an event.
//
// A write through a shared mapping has no event. So a file is watched only if the kernel says that
// it has no writer, which it tells only the file's owner, and only until anything opens it.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "toolchain/watch/status_table.hpp"

namespace kiln::toolchain {

/// For one thread at a time. Destroying one waits for the kernel, for some tens of milliseconds.
class PathWatcher {
 public:
  /// Throws if inotify cannot be had.
  PathWatcher();

  /// Adds those of the absolute paths that can be watched, as far as there is room.
  void watch(std::span<const std::string> paths);
  /// Drops each path that may have changed. False if that is not known, as after a mount or when
  /// the kernel's queue has overflowed. The watcher is then of no further use.
  bool refresh();
  /// A StatusTable that holds as of the latest refresh().
  const Fd& table();
  [[nodiscard]] bool is_full() const {
    return subjects_.size() >= 2 * max_watches_ || rows_.size() >= max_watches_;
  }

 private:
  /// A watch descriptor, and what about its inode a status depends on, such as a name in it.
  using Subject = std::pair<int, std::string>;
  /// Each expires at the first event about its subject.
  using Conditions = std::vector<std::weak_ptr<void>>;
  struct Row {
    PathStatus status;
    Conditions conditions;
  };
  struct Inode {
    int error = 0;
    int watch = -1;  ///< Negative if it cannot be watched.
    bool is_directory = false;
    std::string link{};
  };

  /// What must hold for the path to keep its status, or nothing if that cannot be watched.
  std::optional<Conditions> follow(const std::string& path);
  /// Starts to watch what is at a path with no symlink before its last name.
  const Inode& visit(const std::string& path);
  int add_watch(const std::string& path, uint32_t mask);
  int watch_file(const std::string& path);
  std::weak_ptr<void> condition(int watch, std::string_view name);

  Fd events_;
  Fd mounts_;
  std::map<std::string, bool> mount_points_;  ///< Whether inotify sees every change there.
  size_t max_watches_;
  std::map<Subject, std::shared_ptr<void>> subjects_;
  std::map<std::string, Inode> visited_;  ///< During one call of watch().
  std::map<std::string, Row> rows_;
  Fd table_;  ///< Empty when `rows_` has changed.
  bool has_lost_track_ = false;
};

}  // namespace kiln::toolchain
