#include "toolchain/trace/stamp_trust.hpp"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/mounts.hpp"
#include "base/scratch_buffer.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

/// Tools that make squashfs and ext4 images write no nanoseconds.
bool has_whole_seconds(const Stamp& stamp) { return stamp.changed % 1'000'000'000 == 0; }

bool write_back(const Fd& file) {
  constexpr unsigned write_and_wait =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  return sync_file_range(file.get(), 0, 0, write_and_wait) == 0;
}

constexpr uint32_t fuse_magic = 0x65735546;

}  // namespace

Revalidation revalidation_for(const Fd& file) {
  struct statfs status{};
  if (fstatfs(file.get(), &status) != 0) return Revalidation::none;
  if (status.f_type == fuse_magic)
    return (status.f_flags & ST_RDONLY) != 0 ? Revalidation::attributes : Revalidation::flush;
  return file_system_of_type(status.f_type) == FileSystem::network ? Revalidation::open
                                                                   : Revalidation::none;
}

Status revalidated_status(const Fd& file, Revalidation how) {
  if (how == Revalidation::flush) write_back(file);
  const bool asks = how == Revalidation::attributes || how == Revalidation::flush;
  return status_at(file.get(), "", AT_EMPTY_PATH | (asks ? AT_STATX_FORCE_SYNC : 0));
}

Status revalidated_status(int directory, const char* name, Links links, Revalidation how) {
  const bool stops = links == Links::stop;
  if (how == Revalidation::none || how == Revalidation::attributes) {
    return status_at(
        directory, name,
        (stops ? AT_SYMLINK_NOFOLLOW : 0) | (how == Revalidation::none ? 0 : AT_STATX_FORCE_SYNC));
  }
  const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (stops ? O_NOFOLLOW : 0);
  const Fd file(uninterrupted([&] { return openat(directory, name, flags); }));
  return file ? revalidated_status(file, how) : Status{errno, Kind::none, false, {}};
}

bool has_own_change_time(const Stamp& stamp) {
  return !has_whole_seconds(stamp) && stamp.changed > stamp.modified;
}

bool is_in_fuse_image(const Status& status) {
  constexpr std::string_view image_types[] = {"fuse.squashfuse", "fuse.squashfuse_ll",
                                              "fuse.erofsfuse"};
  const std::string device = concat(major(status.stamp.device), ':', minor(status.stamp.device));
  for (const MountedFileSystem& mount : read_mounts()) {
    if (mount.device == device) return among(mount.type, image_types);
  }
  return false;
}

bool has_servers_bytes(const Fd& file, const Status& status) {
  constexpr size_t piece = 64 << 10;  // A direct read may need memory and offsets so aligned.
  const ScratchBuffer buffer(3 * piece);
  char* const served = buffer.data() + (-std::bit_cast<uintptr_t>(buffer.data()) % piece);
  char* const cached = served + piece;
  const Fd direct = try_open(concat("/proc/self/fd/", file.get()), O_RDONLY | O_DIRECT);
  for (uint64_t at = 0; at < status.stamp.size; at += piece) {
    const auto size = static_cast<ssize_t>(std::min(piece, status.stamp.size - at));
    const auto read = [&](const Fd& from, char* to) {
      return uninterrupted([&] { return pread(from.get(), to, piece, static_cast<off_t>(at)); });
    };
    if (read(direct, served) != size || read(file, cached) != size ||
        std::memcmp(served, cached, size) != 0)
      return false;
  }
  return true;
}

bool has_unique_stamp(const Fd& file, const Status& status, bool counts_mounts) {
  // The device of this process's root cannot be reused while the process lives.
  if (counts_mounts ? status.has_unique_mount : status.stamp.device == status_of("/").stamp.device)
    return true;
  const uint32_t type = file.file_system_type();
  if (type == SQUASHFS_MAGIC || type == EROFS_SUPER_MAGIC_V1) return false;
  // An overlay hides what is below it. EROFS keeps nanoseconds, but has one time for both.
  return !has_whole_seconds(status.stamp) &&
         (type != OVERLAYFS_SUPER_MAGIC || status.stamp.changed != status.stamp.modified);
}

void wait_for_clock_tick(const Status& status) {
  constexpr std::chrono::nanoseconds tick = std::chrono::milliseconds(11);
  const std::chrono::nanoseconds age(age_of(status.stamp));
  if (age < tick && age > -tick) std::this_thread::sleep_for(tick - age);
}

std::optional<bool> has_writer(const Fd& file) {
  if (!take_read_lease(file)) return errno == EAGAIN ? std::optional(true) : std::nullopt;
  end_read_lease(file);
  return false;
}

bool is_at_rest(const Fd& file, const Status& status) {
  // A lease on an overlay's file does not see the mappings of the file below it.
  const uint32_t type = file.file_system_type();
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == OVERLAYFS_SUPER_MAGIC ||
      has_whole_seconds(status.stamp) || age_of(status.stamp) < 0) {
    return false;
  }
  wait_for_clock_tick(status);
  return has_writer(file) == false;
}

bool make_writes_visible(const Fd& file, const Status& status) {
  const uint32_t type = file.file_system_type();
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC) return false;
  if (type == fuse_magic) return fdatasync(file.get()) == 0;  // It reaches the server's own file.
  if (type != OVERLAYFS_SUPER_MAGIC) return write_back(file);
  // An overlay does not pass sync_file_range on, but it does pass FIEMAP, which also syncs. Below
  // an overlay, tmpfs and squashfs both refuse FIEMAP, and their times tell the two apart.
  auto extents = fiemap();
  extents.fm_length = 1;
  extents.fm_flags = FIEMAP_FLAG_SYNC;
  return ioctl(file.get(), FS_IOC_FIEMAP, &extents) == 0 || has_whole_seconds(status.stamp);
}

}  // namespace kiln::toolchain
