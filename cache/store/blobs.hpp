// Blobs, which are files named by the SHA-256 of their bytes: DIRECTORY/ab/abcdef...
//
// They are not synced. Each is verified whenever it is read, so one that a crash tore is a miss.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/digest.hpp"

namespace kiln::cache {

/// Any thread may read while one writes.
class Blobs {
 public:
  static constexpr unsigned shards = 256;

  /// Blobs are removed only by way of `locked_directory`, which must always lead to the directory
  /// that this process has locked. Reading or writing a blob in another store would do no harm.
  Blobs(std::string directory, std::string locked_directory)
      : directory_(std::move(directory)), locked_directory_(std::move(locked_directory)) {}

  /// The space that a blob of this size is charged for: whole 4 KiB blocks.
  static uint64_t disk_size(uint64_t bytes) { return (bytes + 4095) / 4096 * 4096; }

  /// Nothing if the blob is missing or damaged. Throws when short of memory or descriptors.
  [[nodiscard]] std::optional<std::string> read(const Digest& digest) const;
  /// Like read(), but into a sealed memfd. The bytes that are verified are the ones copied.
  [[nodiscard]] Fd read_sealed(const Digest& digest) const;
  /// Like read(), but gives the blob's own file. See schema/outputs.hpp for its safe use.
  [[nodiscard]] Fd open(const Digest& digest) const;
  [[nodiscard]] bool is_sound(const Digest& digest) const {
    return static_cast<bool>(open(digest));
  }
  /// The blob's disk_size(), or nothing if it is missing.
  [[nodiscard]] std::optional<uint64_t> size_of(const Digest& digest) const;

  /// Writes the blob, unless a sound copy is there already.
  void write(const Digest& digest, std::string_view bytes);
  void remove(const Digest& digest);
  /// Removes from one shard every file that is not a wanted blob, and returns how many.
  size_t sweep(unsigned shard, const std::function<bool(const Digest&)>& is_wanted);

  [[nodiscard]] std::string path_of(const Digest& digest) const;

 private:
  std::string directory_;
  std::string locked_directory_;
};

}  // namespace kiln::cache
