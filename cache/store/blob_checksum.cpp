#include "cache/store/blob_checksum.hpp"

#include <sys/xattr.h>
#include <xxhash.h>

#include "base/text.hpp"

namespace kiln::cache {
namespace {

constexpr const char* checksum_attribute = "user.kiln.xxh3";

}  // namespace

struct BlobChecksum::State {
  XXH3_state_t xxh3{};
};

BlobChecksum::BlobChecksum() : state_(std::make_unique<State>()) {
  XXH3_128bits_reset(&state_->xxh3);
}

BlobChecksum::BlobChecksum(BlobChecksum&& other) noexcept = default;
BlobChecksum::~BlobChecksum() = default;

void BlobChecksum::add(std::string_view piece) {
  XXH3_128bits_update(&state_->xxh3, piece.data(), piece.size());
}

std::string BlobChecksum::value(const Digest& digest) const {
  return concat(bytes_of(digest), bytes_of(XXH3_128bits_digest(&state_->xxh3)));
}

void BlobChecksum::save_in(const Fd& file, const Digest& digest) const {
  const std::string bytes = value(digest);
  fsetxattr(file.get(), checksum_attribute, bytes.data(), bytes.size(), 0);
}

bool BlobChecksum::is_saved_in(const Fd& file, const Digest& digest) const {
  const std::string expected = value(digest);
  std::string saved(expected.size(), '\0');
  const ssize_t size = fgetxattr(file.get(), checksum_attribute, saved.data(), saved.size());
  return size == std::ssize(expected) && saved == expected;
}

bool BlobChecksum::exists_in(const Fd& file) {
  return fgetxattr(file.get(), checksum_attribute, nullptr, 0) > 0;
}

}  // namespace kiln::cache
