#include "base/quick_hasher.hpp"

#include <xxhash.h>

#include "base/text.hpp"

namespace kiln {

QuickHasher::QuickHasher() {
  static_assert(sizeof(XXH3_state_t) <= sizeof state_);
  XXH3_128bits_reset(new (state_.data()) XXH3_state_t{});
}

QuickHasher& QuickHasher::add(std::string_view data) {
  XXH3_128bits_update(reinterpret_cast<XXH3_state_t*>(state_.data()), data.data(), data.size());
  return *this;
}

std::string QuickHasher::value() const {
  const auto* state = reinterpret_cast<const XXH3_state_t*>(state_.data());
  return std::string(bytes_of(XXH3_128bits_digest(state)));
}

}  // namespace kiln
