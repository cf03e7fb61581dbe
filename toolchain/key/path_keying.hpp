// Which of a command's paths are part of its key. docs/caching.md has the same, for users.
#pragma once

#include "base/settings.hpp"

namespace kiln::toolchain {

enum class PathKeying {
  /// Every path is in the key.
  exact,
  /// The caller's own directories are left out. A result that one of them reached requires that
  /// one.
  movable,
  /// The caller's own directories are left out. Outputs use fixed names, such as /kiln/cwd.
  portable,
};

/// What the setting `paths` asks for, where Kiln by itself would choose `automatic`.
inline PathKeying keying_for(PathMode setting, PathKeying automatic) {
  if (setting == PathMode::automatic) return automatic;
  return setting == PathMode::portable ? PathKeying::portable : PathKeying::exact;
}

}  // namespace kiln::toolchain
