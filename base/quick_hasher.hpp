// XXH3-128, which is six times as quick as SHA-256. It finds accidental damage in a large file that
// only its owner can write. It is no defence against someone who chooses the bytes.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace kiln {

class QuickHasher {
 public:
  QuickHasher();

  QuickHasher& add(std::string_view data);
  /// The 16 bytes of the hash of all that has been added.
  [[nodiscard]] std::string value() const;

 private:
  alignas(64) std::array<std::byte, 576> state_{};
};

}  // namespace kiln
