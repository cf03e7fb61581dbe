// A run's temporary directory, and the removal of those that killed runs left behind.
#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace kiln::toolchain {

/// A directory that is locked while this lives, and removed afterwards. One that nobody has locked
/// belongs to a run that was killed.
class ScratchDirectory {
 public:
  /// In $TMPDIR, or else the first of /tmp, /var/tmp and /dev/shm that has room.
  ScratchDirectory();
  enum class Making {
    is_made,  ///< Nothing else can be using the path, as in a sandbox.
    anew,     ///< Throws if anything is at the path.
  };
  ScratchDirectory(std::string path, Making making);
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  Fd lock_;
};

/// Removes this user's scratch directories that no run holds, as making a new one also does.
void sweep_scratch_directories();

/// Whether a compiler may well have run out of blocks or inodes there.
bool is_nearly_full(const std::string& directory);

}  // namespace kiln::toolchain
