// The stat cache: maps files' stamps to their digests, so that a `stat` can replace a read.
//
// The table is one block of memory that the daemon hands to each of a user's processes, and keeps
// across its own restarts. Looking up costs no round trip and takes no lock: each slot carries a
// checksum, so a torn write is only a miss. The checksum also covers the boot and the reader's
// credentials, so what was learnt under others is a miss too.
//
// Carrying stamps in each entry instead would make every new kernel hash the compiler again.
#pragma once

#include <cstdint>
#include <optional>

#include "base/digest.hpp"
#include "base/memory.hpp"

namespace kiln::toolchain {

/// A file's identity, size and times. It changes whenever the file does, if the file had been still
/// for a moment when it was taken, and under the conditions in stamp_trust.hpp.
struct Stamp {
  uint64_t mount = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t modified = 0;  ///< Nanoseconds.
  int64_t changed = 0;

  /// Compilers compare whole seconds.
  [[nodiscard]] uint32_t modified_second() const { return modified / 1'000'000'000; }

  /// A hash of the mtime that is never zero.
  [[nodiscard]] uint32_t modified_hash() const { return modified % 4'294'967'291 | 1; }

  bool operator==(const Stamp&) const = default;
};

struct CachedDigest {
  Digest digest;
  bool flag = false;
};

/// The things that can be known about one stamp.
enum Question : uint8_t {
  content_question = 1,
  listing_question,
  origin_question,    ///< See file_origin.hpp.
  fuse_question,      ///< Of a mount: whether its files have change times of their own.
  sighting_question,  ///< When the stamp was first seen.
};

/// Stands for this boot, and this process's namespaces and credentials. Device and mount numbers
/// are reused in other views, and a file may be closed to a process with other groups or
/// capabilities.
uint64_t current_view();

class StatCache {
 public:
  /// An empty table, as a memfd whose size is sealed.
  static Fd create();

  /// A stat cache that remembers nothing.
  StatCache() = default;
  explicit StatCache(const Fd& table);

  /// For the system's own files, which have other mounts in every sandbox. for_sandboxes() seals
  /// `table`, so that it alone can write there. Before Linux 5.1 it cannot, and sets no
  /// F_SEAL_SEAL. in_sandbox() keeps what it learns to itself.
  static StatCache for_sandboxes(const Fd& table);
  static StatCache in_sandbox(const Fd& table) { return StatCache(Mapping::copy_on_write(table)); }

  [[nodiscard]] bool has_table() const { return table_.data() != nullptr; }
  [[nodiscard]] uint64_t view() const { return view_; }
  [[nodiscard]] bool counts_mounts() const { return view_ != 0; }

  /// `question` is a Question, or its complement where the stamp had to be revalidated.
  [[nodiscard]] std::optional<CachedDigest> recall(const Stamp& stamp, uint64_t question) const;
  void remember(const Stamp& stamp, uint64_t question, const CachedDigest& answer);

  /// As recall() and remember(), for a digest of many stamps and questions that all passed.
  [[nodiscard]] bool has_passed(const Digest& summary) const;
  void note_passed(const Digest& summary);

 private:
  struct Slot;
  explicit StatCache(Mapping table) : table_(std::move(table)) {}
  [[nodiscard]] Slot* bucket(const Stamp& stamp, uint64_t question) const;
  [[nodiscard]] Slot named_slot(const Stamp& stamp, uint64_t question) const;

  Mapping table_;
  uint64_t view_ = 0;  ///< Zero where mounts and credentials do not count.
};

}  // namespace kiln::toolchain
