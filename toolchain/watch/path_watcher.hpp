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
#include <set>
#include <span>
#include <vector>

#include "toolchain/watch/status_table.hpp"

namespace kiln::toolchain {

/// For one thread at a time. Destroying one waits for the kernel, for some tens of milliseconds.
class PathWatcher {
 public:
  /// Whether the kernel is Linux 6.8 or later. On some earlier ones, a write through an overlay has
  /// no event on the disk below it.
  static bool is_supported() { return status_of("/").has_unique_mount; }

  /// Throws if it is not supported, or if inotify cannot be had.
  PathWatcher();

  /// Adds those of the absolute paths that can be watched, until it is full. Throws if the user has
  /// no watches left, and should then be destroyed, for other programs' sake.
  void watch(std::span<const std::string> paths);
  /// Drops each path that may have changed. False if that is not known, as after a mount or when
  /// the kernel's queue has overflowed. The watcher is then of no further use.
  bool refresh();
  /// A StatusTable that holds as of the latest refresh().
  const Fd& table();
  [[nodiscard]] bool is_full() const { return std::max(watches_.size(), rows_.size()) >= limit_; }

 private:
  /// Something that statuses depend on. It is destroyed at the first event that could end it.
  struct Premise {};
  using Premises = std::vector<std::weak_ptr<Premise>>;

  /// Each premise is made when a status first depends on it.
  struct Watch {
    int number;  ///< inotify's.
    std::shared_ptr<Premise> same_inode{};
    std::shared_ptr<Premise> same_listing{};
    std::map<std::string, std::shared_ptr<Premise>> same_child{};  ///< By its name.
    bool has_no_writer = false;
  };
  struct Row {
    PathStatus status;
    Premises premises;
  };
  struct Inode {
    bool is_absent = false;
    Watch* watch = nullptr;  ///< Null if it cannot be watched.
    bool is_directory = false;
    std::string link{};
  };

  /// What must hold for the path to keep its status, or nothing if that cannot be watched.
  std::optional<Premises> follow(const std::string& path);
  /// Starts to watch what is at a path with no symlink before its last name.
  const Inode& visit(const std::string& path);
  Watch* add_watch(const std::string& path, uint32_t mask);
  Watch* watch_file(const std::string& path);

  Fd events_;
  Fd mount_table_;
  std::set<std::string> local_mounts_;  ///< The ids of those on which every change has an event.
  size_t limit_;
  std::map<int, Watch> watches_;
  std::map<std::string, Inode> visited_;  ///< During one call of watch().
  std::map<std::string, Row> rows_;
  Fd table_;  ///< Empty when `rows_` has changed.
  bool has_lost_track_ = false;
};

}  // namespace kiln::toolchain
