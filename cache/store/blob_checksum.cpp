#include "cache/store/blob_checksum.hpp"

#include <sys/xattr.h>

#include "base/text.hpp"

namespace kiln::cache {
namespace {

constexpr const char* checksum_attribute = "user.kiln.xxh3";

}  // namespace

std::string BlobChecksum::value(const Digest& digest) const {
  return concat(bytes_of(digest), hasher_.value());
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
