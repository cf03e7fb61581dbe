// When the user's latest `kiln run` that had misses began and ended, for `kiln why` to sum it up.
#pragma once

#include <cstdint>
#include <optional>

#include "base/settings.hpp"

namespace kiln::cli {

/// Times are milliseconds since 1970.
struct LastRun {
  uint64_t start = 0;
  uint64_t end = 0;

  static uint64_t now();
  static std::optional<LastRun> load(const Settings& settings);
  /// Does nothing if `settings.dir` cannot be written.
  void save(const Settings& settings) const;

  [[nodiscard]] bool includes(uint64_t time) const { return start <= time && time <= end; }
};

}  // namespace kiln::cli
