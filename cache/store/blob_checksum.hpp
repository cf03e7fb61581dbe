// A quick way to find damage in a large blob.
//
// Such a blob is verified for each hit, and its SHA-256 takes twice as long as copying it. So an
// extended attribute of its file holds its digest and the XXH3-128 of its bytes. Only the daemon's
// user can write to a store. A blob that lacks the checksum, or fails it, is judged by its SHA-256,
// and then given a new one.
#pragma once

#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/quick_hasher.hpp"

namespace kiln::cache {

class BlobChecksum {
 public:
  void add(std::string_view piece) { hasher_.add(piece); }
  /// Does nothing on a file system that has no extended attributes.
  void save_in(const Fd& file, const Digest& digest) const;
  [[nodiscard]] bool is_saved_in(const Fd& file, const Digest& digest) const;

  /// Whether the file has a checksum, right or wrong.
  static bool exists_in(const Fd& file);

 private:
  [[nodiscard]] std::string value(const Digest& digest) const;

  QuickHasher hasher_;
};

}  // namespace kiln::cache
