// Verified blobs in memory, so that a hit reads no file.
#pragma once

#include <memory>
#include <string>

#include "cache/action_result.hpp"
#include "cache/lru_cache.hpp"
#include "cache/store/blobs.hpp"
#include "cache/store/entry.hpp"

namespace kiln::cache {

/// Reads and verifies the parts that `result` lacks. `result` stays incomplete if one is damaged.
/// For an output of more than `max_sealed_bytes` it takes the blob's own file.
void read_missing_parts(ActionResult& result, const Entry& entry, const Blobs& blobs,
                        uint64_t max_sealed_bytes = UINT64_MAX);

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
