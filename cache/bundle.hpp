// Entries as one file, to move between machines.
//
//   "kiln bundle 1\n"
//   a zstd frame of: a BundleHead; then for each entry a BundleEntry, and its outputs
//   the SHA-256 of all that
//
// A record (schema/bundle.fbs) follows its length, a little-endian uint32. Keys are left out, since
// they depend on the scope that the entries land in.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/hot_set.hpp"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace kiln::cache {

struct Traveller {
  std::string recipe;
  Parcel parcel;
  std::string attestation;  ///< Empty unless a worker built it.
  uint64_t milliseconds;
};

class BundleWriter {
 public:
  explicit BundleWriter(const std::string& tag);

  void add(const Traveller& entry);
  void finish();
  /// The file's next bytes: those made since this was last called.
  std::string take();

 private:
  void put(std::string_view bytes, bool last = false);
  void put_record(std::string_view record);

  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> compressor_;
  std::string made_;
  Hasher checksum_;
};

/// Members throw, saying what is wrong with the bundle.
class BundleReader {
 public:
  /// Verifies the checksum. The bytes must outlive it, and may unpack to at most `max_bytes`.
  BundleReader(std::string_view bytes, uint64_t max_bytes);

  [[nodiscard]] const std::string& tag() const { return tag_; }
  std::optional<Traveller> next();

 private:
  /// Fewer than `size` only at the end.
  std::string get(size_t size);
  std::string get_exactly(size_t size);
  std::optional<std::string> get_record();

  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decompressor_;
  std::string_view rest_;
  bool has_ended_ = false;
  uint64_t max_bytes_;
  uint64_t unpacked_ = 0;
  std::string tag_;
};

}  // namespace kiln::cache
