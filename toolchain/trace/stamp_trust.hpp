// When a file's stamp may stand for its bytes from now on.
#pragma once

#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {

/// What it takes to see a file's present stamp. `stat` alone may give a client's cached copy.
enum class Revalidation {
  none,
  attributes,  ///< Asking the server for them, on a read-only FUSE mount.
  open,        ///< Opening the file, on a network file system.
  flush,       ///< Opening it and writing its dirty pages back, on any other FUSE mount.
};
Revalidation revalidation_for(const Fd& file);

/// The present status of an open file.
Status revalidated_status(const Fd& file, Revalidation how);
/// The same for a name in a directory.
Status revalidated_status(int directory, const char* name, Links links, Revalidation how);

/// Whether a FUSE server gives this file a change time of its own, as one does that passes a real
/// file system on. Others repeat the mtime, which anyone can set, or give a constant.
bool has_own_change_time(const Stamp& stamp);
/// Whether the file is on a FUSE mount of a squashfs or EROFS image, and so cannot change.
bool is_in_fuse_image(const Status& status);
/// Whether reading a file on FUSE gives what its server has. The kernel may keep old pages under a
/// new stamp.
bool has_servers_bytes(const Fd& file, const Status& status);

/// Whether no other file can come to have this one's stamp before the machine restarts.
///
/// Device and mount numbers are reused, and a file system image sets its files' inodes and times
/// itself. So a stamp needs a mount number that is unique, as it is from Linux 6.8, or a change
/// time that a kernel's clock gave it. `counts_mounts` is false if mounts are not compared.
bool has_unique_stamp(const Fd& file, const Status& status, bool counts_mounts);

/// Lets the kernel's coarse clock tick, so that any further change to the file shows in its stamp.
void wait_for_clock_tick(const Status& status);

/// Whether a process has this file open for writing, or has a mapping that can write to it. Nothing
/// if the kernel will not say, as for another user's file. `file` must be open only for reading.
std::optional<bool> has_writer(const Fd& file);

/// Whether the next write to a local file will change its stamp, however lately it was written. It
/// will if no process is writing now and the clock has moved on, which this waits for.
bool is_at_rest(const Fd& file, const Status& status);

/// Ensures that the next write to a regular file changes its stamp. False if nothing can.
///
/// A write through a shared mapping changes the times only when it finds the page clean, so this
/// has the dirty pages written back. On tmpfs pages are never clean.
bool make_writes_visible(const Fd& file, const Status& status);

}  // namespace kiln::toolchain
