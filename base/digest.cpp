#include "base/digest.hpp"

#include <endian.h>

#include <charconv>

// The EVP interface loads its providers on first use, which takes longer than a whole cache hit.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

namespace kiln {
namespace {

template <size_t Size>
SHA256_CTX* sha256(std::array<std::byte, Size>& storage) {
  static_assert(sizeof(SHA256_CTX) <= Size);
  return reinterpret_cast<SHA256_CTX*>(storage.data());
}

}  // namespace

Digest Digest::of(std::string_view data) { return Hasher().add(data).finish(); }

std::optional<Digest> Digest::from_hex(std::string_view text) {
  Digest digest;
  if (text.size() != 2 * digest.bytes.size()) return std::nullopt;
  for (const char* at = text.data(); uint8_t& byte : digest.bytes) {
    if (std::from_chars(at, at + 2, byte, 16).ptr != at + 2) return std::nullopt;
    at += 2;
  }
  return digest;
}

std::string Digest::hex() const {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (uint8_t byte : bytes) text.append({digits[byte >> 4], digits[byte & 15]});
  return text;
}

Hasher::Hasher() { SHA256_Init(sha256(context_)); }

Hasher& Hasher::add(std::string_view data) {
  SHA256_Update(sha256(context_), data.data(), data.size());
  return *this;
}

Hasher& Hasher::field(char tag, std::string_view value) {
  std::array<char, 9> header{tag};
  uint64_t length = htole64(value.size());
  std::memcpy(&header[1], &length, sizeof length);
  return add({header.data(), header.size()}).add(value);
}

Hasher& Hasher::field(char tag, const Digest& value) {
  return field(tag, {reinterpret_cast<const char*>(value.bytes.data()), value.bytes.size()});
}

Digest Hasher::finish() {
  Digest digest;
  SHA256_Final(digest.bytes.data(), sha256(context_));
  return digest;
}

}  // namespace kiln
