// The quick way through a long trace.
//
// Checking hundreds of headers one by one touches a page of the memo for every few, and in a fresh
// process those page faults cost as much as the `stat` calls. So a survey takes them in sheaves. It
// hashes a sheaf's expectations together with the stamps that it finds, and asks the memo once
// whether that very combination has passed before. A second thread shares the work.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <vector>

#include "toolchain/trace/inspector.hpp"
#include "toolchain/trace/side_thread.hpp"

namespace kiln::toolchain {

/// Something that a stamp can vouch for: a file's content, or what a directory lacks.
struct Claim {
  const char* path;
  const schema::Hash* hash;
  uint32_t index;  ///< Among the trace's facts, or its absences.
  Kind kind;       ///< A directory for absences.
  Links links;
};

class Survey {
 public:
  /// Starts looking at `claims`, which must outlive it.
  Survey(std::span<const Claim> claims, Memo& memo);

  /// Gives the sheaves that the memo does not know.
  std::vector<std::span<const Claim>> finish();

  /// For a sheaf that has passed by stamps alone, with the statuses that `status_of` gives.
  static void vouch(std::span<const Claim> sheaf,
                    const std::function<Status(const Claim&)>& status_of, Memo& memo);

 private:
  [[nodiscard]] std::span<const Claim> sheaf(size_t index) const;
  void work();

  std::span<const Claim> claims_;
  const Memo& memo_;
  std::vector<char> known_;
  std::atomic<size_t> next_ = 0;
  std::optional<SideThread> helper_;
};

}  // namespace kiln::toolchain
