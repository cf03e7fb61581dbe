// What was used last, by digest.
#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>

#include "base/digest.hpp"

namespace kiln::cache {

/// Keeps the most recently used values, within a number of bytes and of values. For one thread.
template <class Value>
class Recent {
 public:
  explicit Recent(uint64_t max_bytes, size_t max_values = SIZE_MAX)
      : max_bytes_(max_bytes), max_values_(max_values) {}

  /// An empty value if it is not here.
  Value use(const Digest& digest) {
    const auto found = by_digest_.find(digest);
    if (found == by_digest_.end()) return {};
    latest_first_.splice(latest_first_.begin(), latest_first_, found->second);
    return found->second->value;
  }

  void keep(const Digest& digest, Value value, uint64_t bytes) {
    if (bytes > max_bytes_) return;
    if (const auto old = by_digest_.find(digest); old != by_digest_.end()) drop(old->second);
    bytes_ += bytes;
    by_digest_[digest] =
        latest_first_.insert(latest_first_.begin(), {digest, std::move(value), bytes});
    while (bytes_ > max_bytes_ || by_digest_.size() > max_values_)
      drop(std::prev(latest_first_.end()));
  }

  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  struct Held {
    Digest digest;
    Value value;
    uint64_t bytes;
  };
  using Position = typename std::list<Held>::iterator;

  void drop(Position held) {
    bytes_ -= held->bytes;
    by_digest_.erase(held->digest);
    latest_first_.erase(held);
  }

  uint64_t max_bytes_;
  size_t max_values_;
  uint64_t bytes_ = 0;
  std::list<Held> latest_first_;
  std::unordered_map<Digest, Position> by_digest_;
};

}  // namespace kiln::cache
