// Verified blobs in memory, so that a hit reads no file.
#pragma once

#include <memory>
#include <string>

#include "cache/action_result.hpp"
#include "cache/lru_cache.hpp"
#include "cache/store/blobs.hpp"
#include "cache/store/entry.hpp"

namespace kiln::cache {

/// The file in which a large output is given. schema/outputs.hpp has the safe use of the last two.
enum class LargeOutput { sealed, blob, copy_of_blob };

/// Reads and verifies the parts that `result` lacks. `result` stays incomplete if one is damaged.
/// An output is large if it has more than `max_small_bytes`, and is not compressed.
void read_missing_parts(ActionResult& result, const Entry& entry, const Blobs& blobs,
                        LargeOutput large = LargeOutput::sealed, uint64_t max_small_bytes = 0);

/// Keeps the most recently used blobs, within a number of bytes and of blobs. For one thread.
class MemoryCache {
 public:
  explicit MemoryCache(uint64_t max_bytes) : blobs_(max_bytes, max_blobs) {}

  /// Returns the entry's parts that are cached. The others are null.
  ActionResult find(const Entry& entry);
  void keep(const Entry& entry, const ActionResult& result);

  [[nodiscard]] uint64_t bytes() const { return blobs_.bytes(); }

 private:
  static constexpr size_t max_blobs = 1024;
  struct Blob {
    std::shared_ptr<const std::string> record{};
    std::shared_ptr<const Fd> file{};
  };

  LruCache<Blob> blobs_;
};

}  // namespace kiln::cache
