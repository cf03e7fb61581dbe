// Looks at the file system, as cheaply as is safe. Recording and checking a trace both see the
// world through this, so they cannot disagree about it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "schema/trace_generated.h"
#include "toolchain/trace/stat_cache.hpp"

namespace kiln::toolchain {

using schema::Kind;

struct Status {
  int error = 0;
  Kind kind = Kind::none;
  bool is_link = false;
  Stamp stamp;
  bool has_unique_mount = false;  ///< The stamp's mount number is never reused.

  bool operator==(const Status&) const = default;
  [[nodiscard]] bool is_file() const { return kind == Kind::file || kind == Kind::executable; }
  [[nodiscard]] bool is_same_file(const Status& other) const {
    return stamp.device == other.stamp.device && stamp.inode == other.stamp.inode;
  }
};

enum class Links { follow, stop };
Status status_of(const char* path, Links links = Links::follow);
inline Status status_of(const std::string& path, Links links = Links::follow) {
  return status_of(path.c_str(), links);
}
/// As `statx`.
Status status_at(int directory, const char* path, int flags);

/// Nanoseconds since the stamp's file last changed.
int64_t age_of(const Stamp& stamp);

/// Whether the first few thousand bytes have a NUL.
bool is_binary(std::string_view bytes);

/// Hashing this much takes as long as waiting for the clock. A precompiled header is far larger.
inline constexpr uint64_t large_file_bytes = 8 << 20;

enum class Revalidation;

struct Content {
  Digest digest;
  bool uses_clock = false;
};

/// Each member takes the path's Status, and gives nothing, with errno set, if it cannot read.
class FileInspector {
 public:
  explicit FileInspector(StatCache& stat_cache) : stat_cache_(stat_cache) {}

  std::optional<Content> content(const std::string& path, const Status& status);
  [[nodiscard]] bool knows_content(const Status& status) const;
  /// Whether this is an ELF file whose stamp will show any change from now on, so that it can be
  /// hashed later.
  bool may_read_later(const std::string& path, const Status& status);
  /// A digest of a directory's names.
  std::optional<Digest> listing(const std::string& path, const Status& status);
  /// True if `directory` has nothing by the first name of any of the paths. That shows them all to
  /// be absent, and stays so while the directory's stamp does. False proves nothing.
  bool lacks_all(const std::string& directory, const Status& status,
                 const schema::MissingPaths& missing);

  /// Whether the loader's cache, which has this status, still lists what it did.
  bool lists(const Status& status, const schema::Libraries& libraries);

  [[nodiscard]] StatCache& stat_cache() const { return stat_cache_; }

  /// Whether any answer, since this was last asked, needed more than the stat cache and the status
  /// that was given.
  bool has_examined() { return std::exchange(examined_, false); }
  /// Whether any came from a file system on which `stat` alone may give a stale stamp.
  [[nodiscard]] bool has_revalidated() const { return revalidated_; }

 private:
  using Answer = std::optional<CachedDigest>;
  /// The stat cache's answer to `question`, or else what `look` finds in the open file.
  Answer ask(const std::string& path, const Stamp& stamp, uint64_t question,
             const std::function<Answer(const Fd&)>& look);
  /// Whether what is now learnt of a file may be remembered under its stamp.
  bool is_settled(const Fd& file, const Status& status, Revalidation revalidation);
  bool has_stood_still(const Stamp& stamp);
  bool is_settled_on_fuse(const Fd& file, const Status& status);

  StatCache& stat_cache_;
  bool examined_ = false;
  bool revalidated_ = false;
};

}  // namespace kiln::toolchain
