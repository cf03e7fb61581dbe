#include "cache/store/blobs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "schema/outputs.hpp"

namespace kiln::cache {
namespace {

/// Passes the file's bytes to `sink` in pieces. Gives the file if all were read and match `digest`.
Fd read_verified(const std::string& path, const Digest& digest,
                 const std::function<void(std::string_view)>& sink) {
  Fd file = try_open(path, O_RDONLY | O_NONBLOCK);
  if (!file && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
    fail_errno("cannot open ", path);
  if (!file) return {};
  Hasher hasher;
  std::array<char, 64 << 10> buffer;
  for (;;) {
    const auto size = uninterrupted([&] { return read(file.get(), buffer.data(), buffer.size()); });
    if (size <= 0) return size == 0 && hasher.finish() == digest ? std::move(file) : Fd();
    hasher.add({buffer.data(), static_cast<size_t>(size)});
    sink({buffer.data(), static_cast<size_t>(size)});
  }
}

std::string path_in(std::string_view directory, const Digest& digest) {
  const std::string name = digest.hex();
  return concat(directory, '/', name.substr(0, 2), '/', name);
}

}  // namespace

std::optional<std::string> Blobs::read(const Digest& digest) const {
  std::string bytes;
  const Fd whole = read_verified(path_of(digest), digest, [&](auto piece) { bytes += piece; });
  return whole ? std::optional(std::move(bytes)) : std::nullopt;
}

Fd Blobs::read_sealed(const Digest& digest) const {
  Fd copy = make_memory_file("kiln");
  if (!read_verified(path_of(digest), digest, std::bind_front(write_all, copy.get()))) return {};
  seal(copy);
  return copy;
}

Fd Blobs::open(const Digest& digest) const {
  return read_verified(path_of(digest), digest, [](std::string_view) {});
}

std::optional<uint64_t> Blobs::size_of(const Digest& digest) const {
  struct stat status{};
  if (stat(path_of(digest).c_str(), &status) != 0) return std::nullopt;
  return disk_size(status.st_size);
}

void Blobs::write(const Digest& digest, std::string_view bytes) {
  if (is_sound(digest)) return;
  const std::string path = path_of(digest);
  // Make no parent directories: a store that has been removed must not partly reappear.
  for (const std::string& folder : {directory_, std::string(directory_name(path))}) {
    if (!try_open(folder, O_PATH | O_DIRECTORY) && errno == ENOTDIR) unlink(folder.c_str());
    mkdir(folder.c_str(), 0700);
  }
  remove_tree(path);
  replace_file(path, bytes, 0600);
  if (bytes.size() > schema::always_sealed_bytes) schema::mark_as_stored(path);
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
