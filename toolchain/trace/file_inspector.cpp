#include "toolchain/trace/file_inspector.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/scratch_buffer.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/trace/loader_cache.hpp"
#include "toolchain/trace/stamp_trust.hpp"
#include "toolchain/trace/time_macros.hpp"

namespace kiln::toolchain {
namespace {

constexpr int64_t second = 1'000'000'000;

/// A second change within a file system's timestamp granularity would leave the stamp as it was.
constexpr int64_t settling_time = 2 * second;
/// A server's clock may also lag behind ours.
constexpr int64_t remote_settling_time = 120 * second;

int64_t nanoseconds(const auto& time) { return time.tv_sec * second + time.tv_nsec; }

Kind kind_of(mode_t mode) {
  if (S_ISREG(mode)) return (mode & 0111) != 0 ? Kind::executable : Kind::file;
  return S_ISDIR(mode) ? Kind::directory : Kind::special;
}

/// For where a container's profile is older than `statx`, and refuses it. The stamp has no mount.
Status plain_status_at(int directory, const char* path, int flags) {
  struct stat raw;
  if (uninterrupted([&] { return fstatat(directory, path, &raw, flags); }) != 0)
    return {errno, Kind::none, false, {}};
  return {0,
          kind_of(raw.st_mode),
          S_ISLNK(raw.st_mode),
          {0, raw.st_dev, raw.st_ino, static_cast<uint64_t>(raw.st_size), nanoseconds(raw.st_mtim),
           nanoseconds(raw.st_ctim)}};
}

/// Hashes a file in pieces. Only text that may use a time macro is read into memory whole.
std::optional<CachedDigest> hash_file(const Fd& file) {
  const ScratchBuffer buffer(64 << 10);
  Hasher hasher;
  bool binary = false;
  bool is_suspect = false;
  for (size_t kept = 0;;) {  // The end of the last piece, in case a word spans two.
    const ssize_t count =
        uninterrupted([&] { return read(file.get(), buffer.data() + kept, buffer.size() - kept); });
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    const std::string_view piece(buffer.data(), kept + count);
    hasher.add(piece.substr(kept));
    if (kept == 0) binary = is_binary(piece);
    is_suspect = is_suspect || (!binary && may_use_time_macro(piece));
    kept = std::min<size_t>(piece.size(), 16);
    std::memmove(buffer.data(), piece.end() - kept, kept);
  }
  if (!is_suspect) return CachedDigest{hasher.finish(), false};
  const auto text = try_read_file(concat("/proc/self/fd/", file.get()));
  if (!text) return std::nullopt;
  return CachedDigest{Digest::of(*text), uses_time_macro(*text)};
}

}  // namespace

Status status_of(const char* path, Links links) {
  return status_at(AT_FDCWD, path, links == Links::stop ? AT_SYMLINK_NOFOLLOW : 0);
}

Status status_at(int directory, const char* path, int flags) {
  // Since Linux 6.8: a mount number that is never reused. Older kernels ignore the request.
  constexpr unsigned unique_mount = 0x4000;
  constexpr unsigned wanted = STATX_TYPE | STATX_MODE | STATX_INO | STATX_SIZE | STATX_MTIME |
                              STATX_CTIME | STATX_MNT_ID | unique_mount;
  struct statx raw;
  if (uninterrupted([&] { return statx(directory, path, flags, wanted, &raw); }) != 0) {
    if (errno == EPERM || errno == ENOSYS) return plain_status_at(directory, path, flags);
    return {errno, Kind::none, false, {}};
  }
  return {0,
          kind_of(raw.stx_mode),
          S_ISLNK(raw.stx_mode),
          {(raw.stx_mask & (STATX_MNT_ID | unique_mount)) != 0 ? raw.stx_mnt_id : 0,
           makedev(raw.stx_dev_major, raw.stx_dev_minor), raw.stx_ino, raw.stx_size,
           nanoseconds(raw.stx_mtime), nanoseconds(raw.stx_ctime)},
          (raw.stx_mask & unique_mount) != 0};
}

int64_t age_of(const Stamp& stamp) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return now.count() - stamp.changed;
}

bool is_binary(std::string_view bytes) {
  return bytes.substr(0, 4096).find('\0') != std::string_view::npos;
}

std::optional<Content> FileInspector::content(const std::string& path, const Status& status) {
  if (!status.is_file()) {
    errno = status.error != 0 ? status.error : EINVAL;
    return std::nullopt;
  }
  const Answer answer = ask(path, status.stamp, content_question, hash_file);
  return answer ? std::optional(Content{answer->digest, answer->flag}) : std::nullopt;
}

bool FileInspector::knows_content(const Status& status) const {
  return stat_cache_.recall(status.stamp, content_question).has_value();
}

bool FileInspector::may_read_later(const std::string& path, const Status& status) {
  const Fd file = try_open(path, O_RDONLY | O_NONBLOCK);
  std::array<char, 16> start{};
  return file && pread(file.get(), start.data(), start.size(), 0) == std::ssize(start) &&
         bytes_of(start).starts_with(ELFMAG) && is_binary(bytes_of(start)) &&
         revalidation_for(file) == Revalidation::none &&
         is_settled(file, status, Revalidation::none) &&
         revalidated_status(file, Revalidation::none).stamp == status.stamp;
}

std::optional<Digest> FileInspector::listing(const std::string& path, const Status& status) {
  const Answer answer = ask(path, status.stamp, listing_question, [&](const Fd&) {
    auto names = list_directory(path);
    return names ? Answer(CachedDigest{Digest::of(join(*names, "/"))}) : std::nullopt;
  });
  return answer ? std::optional(answer->digest) : std::nullopt;
}

bool FileInspector::lacks_all(const std::string& directory, const Status& status,
                              const schema::MissingPaths& missing) {
  if (status.kind != Kind::directory) return status.error == ENOENT;
  const auto hash = schema::hash_cast<Digest>(*missing.hash());
  const Answer answer = ask(directory, status.stamp, hash.prefix(), [&](const Fd& opened) {
    // A server's client may remember that a name was absent, and go on saying so under a new stamp.
    const auto listed = revalidation_for(opened) == Revalidation::none
                            ? std::vector<std::string>()
                            : list_directory(concat("/proc/self/fd/", opened.get()));
    if (!listed) return CachedDigest{hash, false};
    std::string name;
    for (const flatbuffers::String* path : *missing.paths()) {
      const std::string_view first = path->string_view().substr(0, path->string_view().find('/'));
      if (first == name) continue;
      name = first;
      const int error = status_at(opened.get(), name.c_str(), AT_SYMLINK_NOFOLLOW).error;
      if (error != ENOENT || std::ranges::binary_search(*listed, name))
        return CachedDigest{hash, false};
    }
    return CachedDigest{hash, true};
  });
  return answer && answer->flag && answer->digest == hash;
}

bool FileInspector::lists(const Status& status, const schema::Libraries& libraries) {
  if (!status.is_file()) return false;
  const auto hash = schema::hash_cast<Digest>(*libraries.hash());
  const Answer answer = ask(loader_cache_path, status.stamp, hash.prefix(), [&](const Fd& cache) {
    std::set<std::string_view> names;
    for (const flatbuffers::String* name : *libraries.names()) names.insert(name->string_view());
    return CachedDigest{hash, digest_libraries(read_all(cache), names) == hash};
  });
  return answer && answer->flag && answer->digest == hash;
}

bool FileInspector::is_settled(const Fd& file, const Status& status, Revalidation revalidation) {
  // A network file system's times are its server's, and the client flushes before it reports them.
  if (revalidation == Revalidation::open) return has_stood_still(status.stamp);
  if (revalidation != Revalidation::none) return is_settled_on_fuse(file, status);
  const bool is_old = age_of(status.stamp) > settling_time;
  const bool is_large = status.is_file() && status.stamp.size >= large_file_bytes;
  if ((!is_old && !is_large) || file_system_of(file.get()) != FileSystem::local ||
      !has_unique_stamp(file, status, stat_cache_.counts_mounts()))
    return false;
  return (is_large && is_at_rest(file, status)) ||
         (is_old && (!status.is_file() || make_writes_visible(file, status)));
}

// A stamp that was already seen a while ago is old enough, whatever its server's clock says.
bool FileInspector::has_stood_still(const Stamp& stamp) {
  if (age_of(stamp) > remote_settling_time) return true;
  timespec clock{};
  clock_gettime(CLOCK_BOOTTIME, &clock);
  using Words = std::array<int64_t, 4>;
  if (const Answer first = stat_cache_.recall(stamp, sighting_question))
    return nanoseconds(clock) - std::bit_cast<Words>(first->digest)[0] > settling_time;
  stat_cache_.remember(stamp, sighting_question,
                       {std::bit_cast<Digest>(Words{nanoseconds(clock)})});
  return false;
}

// One file with a change time of its own shows that the mount has them. The stat cache remembers
// that, and whether the mount is of an image, under a stamp that has only the mount.
bool FileInspector::is_settled_on_fuse(const Fd& file, const Status& status) {
  const Stamp mount{.mount = status.stamp.mount, .device = status.stamp.device};
  const bool is_lasting = status.has_unique_mount && stat_cache_.counts_mounts();
  const Answer known = is_lasting ? stat_cache_.recall(mount, fuse_question) : std::nullopt;
  if (known ? known->flag : is_lasting && is_in_fuse_image(status)) {
    if (!known) stat_cache_.remember(mount, fuse_question, {.digest = {}, .flag = true});
    return true;
  }
  if (!known && !has_own_change_time(status.stamp)) return false;
  if (!known && is_lasting) stat_cache_.remember(mount, fuse_question, {});
  return status.stamp.changed % second != 0 && has_stood_still(status.stamp) &&
         (!status.is_file() ||
          (make_writes_visible(file, status) && has_servers_bytes(file, status)));
}

// Where a stamp must be revalidated, answers are filed under another question, so that `stat` alone
// does not find them.
FileInspector::Answer FileInspector::ask(const std::string& path, const Stamp& stamp,
                                         uint64_t question,
                                         const std::function<Answer(const Fd&)>& look) {
  if (auto answer = stat_cache_.recall(stamp, question)) return answer;
  const bool had_examined = std::exchange(examined_, true);
  const Fd file = try_open(path, O_RDONLY | O_NONBLOCK);
  if (!file) return std::nullopt;
  const Revalidation revalidation = revalidation_for(file);
  const Status status = revalidated_status(file, revalidation);
  const Stamp& before = status.stamp;
  if (revalidation != Revalidation::none) {
    question = ~question;
    revalidated_ = true;
    if (auto answer = stat_cache_.recall(before, question)) {
      examined_ = had_examined || before != stamp;
      return answer;
    }
  }
  const bool settled = stat_cache_.has_table() && is_settled(file, status, revalidation);
  auto answer = look(file);
  if (answer && settled && revalidated_status(file, revalidation).stamp == before) {
    stat_cache_.remember(before, question, *answer);
  }
  return answer;
}

}  // namespace kiln::toolchain
