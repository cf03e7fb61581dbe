#include "toolchain/watch/path_watcher.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/inotify.hpp"
#include "base/mounts.hpp"
#include "base/text.hpp"
#include "toolchain/trace/stamp_trust.hpp"

namespace kiln::toolchain {
namespace {

constexpr uint32_t inode_events = IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF;
constexpr uint32_t name_events = IN_CREATE | IN_DELETE | IN_MOVE;
constexpr uint32_t file_events = inode_events | IN_MODIFY | IN_ONESHOT;

/// Others can change with no event: on a server, below an overlay, or by ZFS's rollback.
constexpr std::string_view local_types[] = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "xfs"};

/// The user's editors and other tools share the limits of the machine and of the user namespace.
size_t affordable_watches() {
  const auto share = [](const char* limit) { return std::stoul(read_file(limit)) / 8; };
  return std::min({share("/proc/sys/fs/inotify/max_user_watches"),
                   share("/proc/sys/user/max_inotify_watches"), 4096UL});
}

}  // namespace

PathWatcher::PathWatcher()
    : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)),
      mount_table_(open_file(mount_table_path, O_RDONLY)),
      limit_(affordable_watches()) {
  if (!events_ || !is_supported()) fail("cannot watch paths: that needs inotify, and Linux 6.8");
  for (const MountedFileSystem& mount : read_mounts()) {
    if (among(mount.type, local_types)) local_mounts_.insert(mount.id);
  }
}

void PathWatcher::watch(std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    if (is_full()) break;
    if (!path.starts_with('/') || path.size() >= PATH_MAX || rows_.contains(path)) continue;
    std::optional<Premises> premises = follow(path);
    if (!premises) continue;
    rows_.emplace(path, Row{PathStatus::of(path), *std::move(premises)});
    table_ = Fd();
  }
  visited_.clear();
}

std::optional<PathWatcher::Premises> PathWatcher::follow(const std::string& path) {
  constexpr int most_links = 32;
  Premises premises;
  auto depend_on = [&](std::shared_ptr<Premise>& premise) {
    if (!premise) premise = std::make_shared<Premise>();
    premises.emplace_back(premise);
  };
  std::vector<std::string_view> names;  // The next is the last.
  auto push = [&](std::string_view text) {
    const auto more = split(text, "/");
    names.insert(names.end(), more.rbegin(), more.rend());
  };
  push(path);
  std::string place = "/";
  for (int links = 0;;) {
    const Inode& here = visit(place);
    if (here.watch == nullptr) return std::nullopt;
    depend_on(here.watch->same_inode);
    if (!here.link.empty()) {
      if (++links > most_links) return std::nullopt;
      place = here.link.starts_with('/') ? "/" : std::string(directory_name(place));
      push(here.link);
      continue;
    }
    if (!here.is_directory) return names.empty() ? std::optional(premises) : std::nullopt;
    if (names.empty()) {
      depend_on(here.watch->same_listing);
      return premises;
    }
    const std::string name(names.back());
    names.pop_back();
    if (name == "..") place = std::string(directory_name(place));
    if (name.empty() || name == "." || name == "..") continue;
    place = concat(place == "/" ? "" : place, '/', name);
    // Where case is ignored, a file of another name could take the place of one that is absent.
    if (visit(place).is_absent) {
      depend_on(here.watch->same_listing);
      return premises;
    }
    depend_on(here.watch->same_child[name]);
  }
}

const PathWatcher::Inode& PathWatcher::visit(const std::string& path) {
  const auto [position, is_new] = visited_.try_emplace(path);
  Inode& inode = position->second;
  if (!is_new) return inode;
  // The path may be where a server's file system is mounted, and the server may not answer.
  constexpr int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), flags, STATX_TYPE | STATX_UID | STATX_MNT_ID, &status) != 0) {
    inode.is_absent = errno == ENOENT;
    return inode;
  }
  if (!local_mounts_.contains(concat(status.stx_mnt_id))) return inode;
  if (S_ISDIR(status.stx_mode)) {
    inode.is_directory = true;
    inode.watch = add_watch(path, inode_events | name_events | IN_ONLYDIR);
  } else if (S_ISLNK(status.stx_mode)) {
    inode.link = link_target(path).value_or("");
    if (!inode.link.empty()) inode.watch = add_watch(path, file_events);
  } else if (S_ISREG(status.stx_mode) && (geteuid() == 0 || geteuid() == status.stx_uid)) {
    inode.watch = watch_file(path);
  }
  return inode;
}

PathWatcher::Watch* PathWatcher::add_watch(const std::string& path, uint32_t mask) {
  const int number =
      inotify_add_watch(events_.get(), path.c_str(), mask | IN_DONT_FOLLOW | IN_MASK_ADD);
  if (number < 0 && errno == ENOSPC)
    fail("cannot watch paths: the user has no inotify watches left");
  return number < 0 ? nullptr : &watches_.try_emplace(number, Watch{number}).first->second;
}

// A writer that came before IN_OPEN was asked for is still there to be seen, or else has finished.
PathWatcher::Watch* PathWatcher::watch_file(const std::string& path) {
  Watch* watch = add_watch(path, file_events);
  // If it is watched under another name, opening it again would end that.
  if (watch == nullptr || watch->has_no_writer) return watch;
  const Fd file = try_open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const Watch* latest = add_watch(path, file_events | IN_OPEN);
  watch->has_no_writer = file && latest == watch && has_writer(file) == false;
  if (watch->has_no_writer) return watch;
  if (latest != nullptr) inotify_rm_watch(events_.get(), latest->number);
  return nullptr;
}

bool PathWatcher::refresh() {
  pollfd mounts{mount_table_.get(), POLLPRI, 0};
  has_lost_track_ |= poll(&mounts, 1, 0) != 0;
  bool has_lost_premise = false;
  drain_events(events_, [&](const inotify_event& event) {
    has_lost_track_ |= (event.mask & IN_Q_OVERFLOW) != 0;
    const auto watch = watches_.find(event.wd);
    if (watch == watches_.end()) return;
    if (event.len == 0) {
      has_lost_premise = true;
      watches_.erase(watch);
      inotify_rm_watch(events_.get(), event.wd);
    } else if ((event.mask & name_events) != 0) {
      // Most names, such as a build's outputs, concern no status.
      has_lost_premise |= watch->second.same_child.erase(event.name) != 0;
      has_lost_premise |= std::exchange(watch->second.same_listing, nullptr) != nullptr;
    }
  });
  auto has_changed = [](const auto& row) {
    return std::ranges::any_of(row.second.premises, &std::weak_ptr<Premise>::expired);
  };
  if (has_lost_premise && std::erase_if(rows_, has_changed) != 0) table_ = Fd();
  return !has_lost_track_;
}

const Fd& PathWatcher::table() {
  if (table_) return table_;
  std::map<std::string_view, const PathStatus*> statuses;
  for (const auto& [path, row] : rows_) statuses.emplace_hint(statuses.end(), path, &row.status);
  return table_ = StatusTable::encode(statuses);
}

}  // namespace kiln::toolchain
