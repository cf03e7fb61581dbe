#include "toolchain/watch/path_watcher.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/inotify.hpp"
#include "base/text.hpp"
#include "toolchain/trace/stamp_trust.hpp"

namespace kiln::toolchain {
namespace {

// Subjects that are not names in a directory.
constexpr std::string_view whole_inode;
constexpr std::string_view any_name = "/";
constexpr std::string_view writers = ".";

constexpr uint32_t inode_events = IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF;
constexpr uint32_t name_events = IN_CREATE | IN_DELETE | IN_MOVE;
constexpr uint32_t file_events = inode_events | IN_MODIFY | IN_ONESHOT;

constexpr const char* mounts_path = "/proc/self/mounts";

/// Others can change with no event: on a server, below an overlay, or by ZFS's rollback.
bool reports_every_change(std::string_view file_system) {
  constexpr std::string_view types[] = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "xfs"};
  return among(file_system, types);
}

std::map<std::string, bool> read_mount_points() {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(setmntent(mounts_path, "r"), endmntent);
  if (!file) fail_errno(mounts_path);
  std::map<std::string, bool> points;
  std::string line(8 * PATH_MAX, '\0');
  for (mntent mount{}; getmntent_r(file.get(), &mount, line.data(), line.size()) != nullptr;)
    points.try_emplace(mount.mnt_dir, true).first->second &= reports_every_change(mount.mnt_type);
  points.try_emplace("/", false);  // After a chroot, the root's mount may not be listed.
  return points;
}

/// The user's editors and other tools share the kernel's limit.
size_t affordable_watches() {
  return std::min<size_t>(std::stoul(read_file("/proc/sys/fs/inotify/max_user_watches")) / 8, 4096);
}

}  // namespace

PathWatcher::PathWatcher()
    : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)),
      mounts_(open_file(mounts_path, O_RDONLY)),
      mount_points_(read_mount_points()),
      max_watches_(affordable_watches()) {
  if (!events_) fail("cannot watch files: inotify is not to be had");
}

void PathWatcher::watch(std::span<const std::string> paths) {
  visited_.clear();
  for (const std::string& path : paths) {
    if (is_full()) break;
    if (!path.starts_with('/') || path.size() >= PATH_MAX || rows_.contains(path)) continue;
    std::optional<Conditions> conditions = follow(path);
    if (!conditions) continue;
    rows_.emplace(path, Row{PathStatus::of(path), *std::move(conditions)});
    table_ = Fd();
  }
}

std::optional<PathWatcher::Conditions> PathWatcher::follow(const std::string& path) {
  Conditions conditions;
  std::vector<std::string_view> names;  // The next is the last.
  auto push = [&](std::string_view text) {
    const auto more = split(text, "/");
    names.insert(names.end(), more.rbegin(), more.rend());
  };
  push(path);
  std::string place = "/";
  for (int links = 0;;) {
    const Inode& here = visit(place);
    if (here.watch < 0) return std::nullopt;
    conditions.push_back(condition(here.watch, whole_inode));
    if (!here.link.empty()) {
      if (++links > 32) return std::nullopt;
      place = here.link.starts_with('/') ? "/" : std::string(directory_name(place));
      push(here.link);
      continue;
    }
    if (!here.is_directory) return names.empty() ? std::optional(conditions) : std::nullopt;
    if (names.empty()) {
      conditions.push_back(condition(here.watch, any_name));
      return conditions;
    }
    const std::string_view name = names.back();
    names.pop_back();
    if (name == "..") place = std::string(directory_name(place));
    if (name.empty() || name == "." || name == "..") continue;
    place = concat(place == "/" ? "" : place, '/', name);
    // Where case is ignored, a file of another name could take the place of one that is absent.
    const bool is_absent = visit(place).error == ENOENT;
    conditions.push_back(condition(here.watch, is_absent ? any_name : name));
    if (is_absent) return conditions;
  }
}

const PathWatcher::Inode& PathWatcher::visit(const std::string& path) {
  const auto [position, is_new] = visited_.try_emplace(path);
  Inode& inode = position->second;
  // Even a look at a mount point can wait for a server.
  const auto mount = mount_points_.find(path);
  if (!is_new || (mount != mount_points_.end() && !mount->second)) return inode;
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) {
    inode.error = errno;
  } else if (S_ISDIR(status.st_mode)) {
    inode.is_directory = true;
    inode.watch = add_watch(path, inode_events | name_events | IN_ONLYDIR);
  } else if (S_ISLNK(status.st_mode)) {
    inode.link = link_target(path).value_or("");
    if (!inode.link.empty()) inode.watch = add_watch(path, file_events);
  } else if (S_ISREG(status.st_mode) && (geteuid() == 0 || geteuid() == status.st_uid)) {
    inode.watch = watch_file(path);
  }
  return inode;
}

int PathWatcher::add_watch(const std::string& path, uint32_t mask) {
  return inotify_add_watch(events_.get(), path.c_str(), mask | IN_DONT_FOLLOW | IN_MASK_ADD);
}

// A writer that came before IN_OPEN was asked for is still there to be seen, or else has finished.
int PathWatcher::watch_file(const std::string& path) {
  const int watch = add_watch(path, file_events);
  // If it is watched under another name, opening it again would end that.
  if (watch < 0 || subjects_.contains({watch, std::string(writers)})) return watch;
  const Fd file = try_open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const int latest = add_watch(path, file_events | IN_OPEN);
  if (file && latest == watch && has_writer(file) == false) {
    condition(watch, writers);
    return watch;
  }
  inotify_rm_watch(events_.get(), latest);
  return -1;
}

std::weak_ptr<void> PathWatcher::condition(int watch, std::string_view name) {
  std::shared_ptr<void>& holds = subjects_[{watch, std::string(name)}];
  if (!holds) holds = std::make_shared<char>();
  return holds;
}

bool PathWatcher::refresh() {
  pollfd mounts{mounts_.get(), POLLPRI, 0};
  has_lost_track_ |= poll(&mounts, 1, 0) != 0;
  const size_t before = subjects_.size();
  drain_events(events_, [&](const inotify_event& event) {
    has_lost_track_ |= (event.mask & IN_Q_OVERFLOW) != 0;
    if (event.len == 0) {
      subjects_.erase(subjects_.lower_bound({event.wd, ""}),
                      subjects_.lower_bound({event.wd + 1, ""}));
      if ((event.mask & IN_IGNORED) == 0) inotify_rm_watch(events_.get(), event.wd);
    } else if ((event.mask & name_events) != 0) {
      subjects_.erase({event.wd, event.name});
      subjects_.erase({event.wd, std::string(any_name)});
    }
  });
  auto has_changed = [](const auto& row) {
    return std::ranges::any_of(row.second.conditions, &std::weak_ptr<void>::expired);
  };
  if (subjects_.size() != before && std::erase_if(rows_, has_changed) != 0) table_ = Fd();
  return !has_lost_track_;
}

const Fd& PathWatcher::table() {
  if (table_) return table_;
  std::map<std::string_view, const PathStatus*> statuses;
  for (const auto& [path, row] : rows_) statuses.emplace_hint(statuses.end(), path, &row.status);
  return table_ = StatusTable::encode(statuses);
}

}  // namespace kiln::toolchain
