#include "cache/store/blobs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "cache/compression.hpp"
#include "cache/store/checksum.hpp"
#include "schema/outputs.hpp"

namespace kiln::cache {
namespace {

constexpr std::string_view frame_mark = "\x28\xb5\x2f\xfd";
constexpr std::string_view delta_mark = "kiln delta\n";

Fd open_blob(const std::string& path) {
  Fd file = try_open(path, O_RDONLY | O_NONBLOCK);
  if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
    fail_errno("cannot open ", path);
  return file;
}

/// As read_pieces, and gives the digest of the pieces. Nothing if they cannot all be read.
std::optional<Digest> read_and_digest(const Fd& file,
                                      const std::function<void(std::string_view)>& sink) {
  Hasher hasher;
  const bool is_whole = read_pieces(file, [&](std::string_view piece) {
    hasher.add(piece);
    sink(piece);
  });
  return is_whole ? std::optional(hasher.finish()) : std::nullopt;
}

bool has_saved_checksum(const Fd& file, const Digest& digest) {
  BlobChecksum checksum;
  return BlobChecksum::exists_in(file) &&
         read_pieces(file, std::bind_front(&BlobChecksum::add, &checksum)) &&
         checksum.is_saved_in(file, digest);
}

/// Writes a blob that hits may copy from its file.
void write_with_checksum(const Fd& to, const Digest& digest, const BlobFile& file) {
  if (const LargeBlob* large = file.large()) {
    schema::copy_output(large->file, to);
    large->checksum.save_in(to, digest);
  } else {
    to.reserve(file.contents().size());
    write_all(to.get(), file.contents());
    BlobChecksum checksum;
    checksum.add(file.contents());
    checksum.save_in(to, digest);
  }
  schema::mark_as_stored(to);
}

/// The whole file if it begins as a compressed blob does, and otherwise nothing.
std::string read_if_packed(const Fd& file) {
  std::array<char, delta_mark.size()> start{};
  std::ignore = pread(file.get(), start.data(), start.size(), 0);
  const bool is_marked = bytes_of(start).starts_with(frame_mark) || bytes_of(start) == delta_mark;
  std::string packed;
  if (!is_marked || file.size() > Blobs::max_compressed_bytes) return packed;
  packed.reserve(file.size());
  read_pieces(file, [&](std::string_view piece) { packed += piece; });
  return packed;
}

std::string path_in(std::string_view directory, const Digest& digest) {
  const std::string name = digest.hex();
  return concat(directory, '/', name.substr(0, 2), '/', name);
}

}  // namespace

LargeBlob::LargeBlob(const Fd& frozen) : file(frozen) {
  const auto found = read_and_digest(file, std::bind_front(&BlobChecksum::add, &checksum));
  if (!found) fail_errno("cannot read a result");
  if (!is_frozen(file)) fail("an output was opened for writing before it was stored");
  digest = *found;
}

BlobFile::BlobFile(std::string_view bytes) : bytes_(bytes) {
  if (bytes.size() <= Blobs::disk_size(1) || bytes.size() > Blobs::max_compressed_bytes) return;
  std::string frame = compress(bytes);
  if (Blobs::disk_size(frame.size()) < Blobs::disk_size(bytes.size())) packed_ = std::move(frame);
}

BlobFile::BlobFile(std::string_view bytes, const Digest& base, std::string_view base_bytes)
    : packed_(concat(delta_mark, bytes_of(base), compress(bytes, base_bytes))), base_(base) {}

Footprint BlobFile::footprint() const {
  return {Blobs::disk_size(large_ != nullptr ? large_->file.size() : contents().size()), base_};
}

std::optional<Footprint> Blobs::read_into(const Digest& digest, const Sink& sink,
                                          bool may_have_base) const {
  const Fd file = open_blob(path_of(digest));
  if (!file) return std::nullopt;
  const uint64_t size = disk_size(file.size());
  const std::string packed = read_if_packed(file);
  std::string_view frame = packed;
  std::optional<Digest> base;
  if (may_have_base && frame.starts_with(delta_mark)) {
    base = value_at<Digest>(frame, delta_mark.size());
    frame.remove_prefix(std::min(frame.size(), delta_mark.size() + sizeof(Digest)));
  }
  const auto bytes =
      decompress(frame, max_compressed_bytes, base ? read_base(*base).value_or("") : "");
  if (bytes && Digest::of(*bytes) == digest) {
    sink(*bytes);
    return Footprint{size, base};
  }
  // A blob's own bytes may begin as a compressed blob does.
  return read_and_digest(file, sink) == digest ? std::optional(Footprint{size}) : std::nullopt;
}

std::optional<std::string> Blobs::read(const Digest& digest) const {
  std::string bytes;
  if (!read_into(digest, [&](std::string_view piece) { bytes += piece; }, true)) return {};
  return bytes;
}

std::optional<std::string> Blobs::read_base(const Digest& digest) const {
  std::string bytes;
  if (!read_into(digest, [&](std::string_view piece) { bytes += piece; }, false)) return {};
  return bytes;
}

Fd Blobs::read_sealed(const Digest& digest) const {
  Fd copy = make_memory_file("kiln");
  if (!read_into(digest, std::bind_front(write_all, copy.get()), true)) return {};
  seal(copy);
  return copy;
}

Fd Blobs::open(const Digest& digest) const {
  Fd file = open_blob(path_of(digest));
  if (!file || !schema::is_marked_as_stored(file)) return {};
  if (has_saved_checksum(file, digest)) return file;
  BlobChecksum checksum;
  if (read_and_digest(file, std::bind_front(&BlobChecksum::add, &checksum)) != digest) return {};
  checksum.save_in(file, digest);
  return file;
}

Fd Blobs::copy(const Digest& digest) const try {
  const Fd blob = open(digest);
  if (!blob) return {};
  const Fd copy = open_file(directory_, O_TMPFILE | O_WRONLY, 0600);
  schema::copy_output(blob, copy);
  schema::mark_as_stored(copy);
  return copy.reopen();
} catch (const std::runtime_error&) {
  return {};
}

std::optional<Footprint> Blobs::verify(const Digest& digest) const {
  return read_into(digest, [](std::string_view) {}, true);
}

std::optional<uint64_t> Blobs::size_of(const Digest& digest) const {
  struct stat status{};
  if (stat(path_of(digest).c_str(), &status) != 0) return std::nullopt;
  return disk_size(status.st_size);
}

void Blobs::write(const Digest& digest, const BlobFile& file) {
  const std::string path = path_of(digest);
  // Make no parent directories: a store that has been removed must not partly reappear.
  for (const std::string& folder : {directory_, std::string(directory_name(path))}) {
    if (!try_open(folder, O_PATH | O_DIRECTORY) && errno == ENOTDIR) unlink(folder.c_str());
    mkdir(folder.c_str(), 0700);
  }
  remove_tree(path);
  const bool is_copied_by_hits =
      file.large() != nullptr ||
      (!file.is_compressed() && file.contents().size() > schema::always_sealed_bytes);
  replace_file(path, 0600, [&](const Fd& to) {
    is_copied_by_hits ? write_with_checksum(to, digest, file)
                      : write_all(to.get(), file.contents());
  });
}

void Blobs::remove(const Digest& digest) { unlink(path_in(locked_directory_, digest).c_str()); }

size_t Blobs::sweep(unsigned shard, const std::function<bool(const Digest&)>& is_wanted) {
  const std::string folder(
      directory_name(path_in(locked_directory_, Digest{{static_cast<uint8_t>(shard)}})));
  size_t removed = 0;
  for (const std::string& name : names_in(folder)) {
    const std::string path = concat(folder, '/', name);
    const auto digest = Digest::from_hex(name);
    if (digest && path_in(locked_directory_, *digest) == path && is_wanted(*digest)) continue;
    remove_tree(path);
    ++removed;
  }
  return removed;
}

std::string Blobs::path_of(const Digest& digest) const { return path_in(directory_, digest); }

}  // namespace kiln::cache
