// Checks the many files of a long trace quickly, by their stamps.
//
// Checking hundreds of headers one by one touches a page of the stat cache for every few, and in a
// fresh process those page faults cost as much as the `stat` calls. So this hashes a group's
// expectations together with the stamps that it finds, and asks the stat cache once whether that
// very combination has passed before. A second thread shares the work.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "base/text.hpp"
#include "toolchain/trace/file_inspector.hpp"
#include "toolchain/trace/side_thread.hpp"

namespace kiln::toolchain {

/// Something that a stamp can vouch for: a file's content, or what a directory lacks.
struct Expectation {
  const char* path;
  const schema::Hash* hash;
  uint32_t index;  ///< Into the trace's facts, or its missing paths.
  Kind kind;       ///< `directory` for missing paths.
  Links links;
  std::optional<Status> watched{};  ///< Its present status, if the daemon has said.
};

/// A group's name in the stat cache, given the statuses that `look` finds. Paths are left out,
/// since the stamps identify the files that passed.
Digest summarise(std::span<const Expectation> group, const auto& look) {
  Hasher hasher;
  for (const Expectation& expected : group) {
    const Status now = look(expected);
    const std::array kinds{static_cast<int>(expected.kind), static_cast<int>(now.kind), now.error};
    hasher.add(bytes_of(kinds)).add(bytes_of(*expected.hash)).add(bytes_of(now.stamp));
  }
  return hasher.finish();
}

class BatchStatCheck {
 public:
  /// Starts checking `expectations`, which must outlive it.
  BatchStatCheck(std::span<const Expectation> expectations, StatCache& stat_cache);

  /// Returns the groups that are not known to have passed. The caller checks those path by path.
  std::vector<std::span<const Expectation>> finish();

 private:
  [[nodiscard]] std::span<const Expectation> group(size_t index) const;
  void work();

  std::span<const Expectation> expectations_;
  StatCache& stat_cache_;
  std::vector<Digest> summaries_;
  std::atomic<size_t> next_ = 0;
  std::optional<SideThread> helper_;
};

}  // namespace kiln::toolchain
