#include "toolchain/runner/scratch_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace kiln::toolchain {
namespace {

constexpr std::string_view name_prefix = "kiln-stage-";

/// Only plain paths will do: they go into options that are split at commas and given to shells.
std::vector<std::string> temporary_directories() {
  std::vector<std::string> usable;
  for (const std::string_view choice :
       {environment_value("TMPDIR"), {"/tmp"}, {"/var/tmp"}, {"/dev/shm"}}) {
    const auto path = real_path(std::string(choice));
    if (path && shell_word(*path) == *path && path->find_first_of(",=:") == path->npos)
      usable.push_back(*path);
  }
  return usable;
}

bool is_abandoned(const std::string& path, const Fd& locked) {
  constexpr time_t minute = 60;
  constexpr time_t week = minute * 60 * 24 * 7;
  struct stat status{};
  if (fstat(locked.get(), &status) != 0 || status.st_uid != geteuid()) return false;
  const time_t age = std::time(nullptr) - status.st_mtime;
  // Another machine's lock does not show here, and an empty directory may be about to be locked.
  if (file_system_of(locked.get()) != FileSystem::local) return age > week;
  return !names_in(path).empty() || age > minute;
}

void sweep(const std::string& parent) {
  for (const std::string& name : names_in(parent)) {
    if (!name.starts_with(name_prefix) || name.size() != name_prefix.size() + 6) continue;
    const std::string path = concat(parent, '/', name);
    // The run that made the directory may be waiting for this lock, so it is held only briefly.
    const Fd opened = try_open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    const bool is_locked = opened && flock(opened.get(), LOCK_EX | LOCK_NB) == 0;
    if (is_locked && is_abandoned(path, opened)) remove_tree(path);
  }
}

Fd lock(const std::string& path) {
  Fd opened = try_open(path, O_RDONLY | O_DIRECTORY);
  uninterrupted([&] { return flock(opened.get(), LOCK_EX); });
  return opened;
}

}  // namespace

ScratchDirectory::ScratchDirectory() {
  std::vector<std::string> parents = temporary_directories();
  // The first with room is tried first: a staging area needs more files than the compiler alone.
  auto has_room = [](const std::string& parent) {
    sweep(parent);
    return !is_nearly_full(parent);
  };
  std::ranges::rotate(parents, std::ranges::find_if(parents, has_room));
  for (const std::string& parent : parents) {
    path_ = concat(parent, '/', name_prefix, "XXXXXX");
    if (mkdtemp(path_.data()) == nullptr) continue;
    lock_ = lock(path_);
    return;
  }
  fail_errno("cannot create a temporary directory in $TMPDIR, /tmp, /var/tmp or /dev/shm");
}

ScratchDirectory::ScratchDirectory(std::string path, Making making) : path_(std::move(path)) {
  if (making == Making::is_made) return;
  if (mkdir(path_.c_str(), 0700) != 0) fail_errno("cannot create ", path_);
  lock_ = lock(path_);
}

ScratchDirectory::~ScratchDirectory() { remove_tree(path_); }

void sweep_scratch_directories() { std::ranges::for_each(temporary_directories(), sweep); }

bool is_nearly_full(const std::string& directory) {
  struct statvfs space{};
  if (statvfs(directory.c_str(), &space) != 0) return true;
  return (space.f_blocks != 0 && space.f_bavail * space.f_frsize < (uint64_t{16} << 20)) ||
         (space.f_files != 0 && space.f_favail < 64);
}

}  // namespace kiln::toolchain
