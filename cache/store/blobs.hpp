// Blobs, which are files named by the SHA-256 of their bytes: DIRECTORY/ab/abcdef...
//
// A blob's file has one of three forms:
//   - its bytes, if compression would save no block, or if it is so large that hits copy it from
//     the file and not from memory. Store format 1 has only this form.
//   - a zstd frame.
//   - "kiln delta\n", the digest of another blob, and a zstd frame that has that blob as its base.
//     A base has one of the first two forms.
//
// Blobs are not synced. Each is verified whenever it is read from the disk, so one that a crash
// tore is a miss.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "cache/store/blob_checksum.hpp"

namespace kiln::cache {

/// What a blob costs the store.
struct Footprint {
  uint64_t disk_size = 0;
  std::optional<Digest> base{};  ///< The blob without which this one cannot be read.
};

/// A blob that is too large to compress, and is copied from its file in pieces.
struct LargeBlob {
  /// Hashes a frozen file, which must outlive this. Throws if it cannot, or the file has had a
  /// writer.
  explicit LargeBlob(const Fd& frozen);

  const Fd& file;
  Digest digest;
  BlobChecksum checksum;
};

/// The contents for a blob's file. It may refer to the blob's bytes, which must outlive it.
class BlobFile {
 public:
  explicit BlobFile(std::string_view bytes);
  explicit BlobFile(const LargeBlob& large) : large_(&large) {}
  BlobFile(std::string_view bytes, const Digest& base, std::string_view base_bytes);

  [[nodiscard]] bool is_compressed() const { return !packed_.empty(); }
  [[nodiscard]] std::string_view contents() const { return is_compressed() ? packed_ : bytes_; }
  [[nodiscard]] const LargeBlob* large() const { return large_; }
  [[nodiscard]] Footprint footprint() const;

 private:
  const LargeBlob* large_ = nullptr;
  std::string_view bytes_;
  std::string packed_;
  std::optional<Digest> base_;
};

/// Any thread may read while one writes.
class Blobs {
 public:
  static constexpr unsigned shards = 256;
  static constexpr uint64_t max_compressed_bytes = 64 << 20;

  /// Blobs are removed only by way of `locked_directory`, which must always lead to the directory
  /// that this process has locked. Reading or writing a blob in another store would do no harm.
  Blobs(std::string directory, std::string locked_directory)
      : directory_(std::move(directory)), locked_directory_(std::move(locked_directory)) {}

  /// The space that a file of this size is charged for: whole 4 KiB blocks.
  static uint64_t disk_size(uint64_t bytes) { return (bytes + 4095) / 4096 * 4096; }

  // These give nothing if the blob is missing or damaged, and throw when short of memory or
  // descriptors.
  [[nodiscard]] std::optional<std::string> read(const Digest& digest) const;
  /// Also nothing if the blob has a base of its own.
  [[nodiscard]] std::optional<std::string> read_base(const Digest& digest) const;
  /// A sealed memfd. The bytes that are verified are the ones copied.
  [[nodiscard]] Fd read_sealed(const Digest& digest) const;
  /// The blob's own file, if it is large and not compressed. schema/outputs.hpp has its safe use.
  [[nodiscard]] Fd open(const Digest& digest) const;
  /// As open(), but a copy that has no name and can only be read. Also nothing if there is no room.
  [[nodiscard]] Fd copy(const Digest& digest) const;
  [[nodiscard]] std::optional<Footprint> verify(const Digest& digest) const;

  [[nodiscard]] bool is_sound(const Digest& digest) const { return verify(digest).has_value(); }
  /// The disk_size() of the blob's file, or nothing if it is missing.
  [[nodiscard]] std::optional<uint64_t> size_of(const Digest& digest) const;

  void write(const Digest& digest, const BlobFile& file);
  void remove(const Digest& digest);
  /// Removes from one shard every file that is not a wanted blob, and returns how many.
  size_t sweep(unsigned shard, const std::function<bool(const Digest&)>& is_wanted);

  [[nodiscard]] std::string path_of(const Digest& digest) const;

 private:
  using Sink = std::function<void(std::string_view)>;

  /// Passes the blob's bytes to `sink`, which must discard them if this gives nothing.
  std::optional<Footprint> read_into(const Digest& digest, const Sink& sink,
                                     bool may_have_base) const;

  std::string directory_;
  std::string locked_directory_;
};

}  // namespace kiln::cache
