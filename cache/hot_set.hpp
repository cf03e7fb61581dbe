// Verified blobs in memory, so that a hit reads no file.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/blobs.hpp"
#include "cache/entry.hpp"
#include "cache/recent.hpp"

namespace kiln::cache {

/// All that a hit hands over. The parts are immutable and shared.
struct Parcel {
  std::shared_ptr<const std::string> trace;
  std::shared_ptr<const std::string> report;
  std::vector<std::shared_ptr<const Fd>> outputs;  ///< Sealed.

  [[nodiscard]] bool is_complete() const;
  /// Reads and verifies the parts that are lacking. It stays incomplete if one is damaged.
  void complete(const Entry& entry, const Blobs& blobs);
};

/// Keeps the most recently used blobs, within a number of bytes and of blobs. For one thread.
class HotSet {
 public:
  static constexpr size_t max_blobs = 1024;

  explicit HotSet(uint64_t max_bytes) : held_(max_bytes, max_blobs) {}

  /// Those of the entry's parts that are here.
  Parcel find(const Entry& entry);
  void keep(const Entry& entry, const Parcel& parcel);

  [[nodiscard]] uint64_t bytes() const { return held_.bytes(); }

 private:
  struct Held {
    std::shared_ptr<const std::string> record{};
    std::shared_ptr<const Fd> file{};
  };

  Recent<Held> held_;
};

}  // namespace kiln::cache
