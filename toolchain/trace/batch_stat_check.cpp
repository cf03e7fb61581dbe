#include "toolchain/trace/batch_stat_check.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "toolchain/trace/stamp_trust.hpp"

namespace kiln::toolchain {
namespace {

constexpr size_t group_size = 32;
/// Fewer calls of `stat` than this take less time than starting a thread.
constexpr ptrdiff_t enough_to_share = 80;

/// Finds present stamps. Most of a `stat` is walking its path, so this walks once for the files of
/// one directory, and it takes each file to be on the same file system as the last.
/// It allocates nothing, since a thread's first allocation sets up a heap.
class StampFinder {
 public:
  explicit StampFinder(std::span<const Expectation> all) : all_(all) {}

  Status operator()(const Expectation& expected) {
    if (expected.watched) return *expected.watched;
    const Status status = look(expected);
    if (status.error != 0 || std::pair(status.stamp.mount, status.stamp.device) == mount_)
      return status;
    mount_ = {status.stamp.mount, status.stamp.device};
    const Fd file(open(expected.path, O_PATH | O_CLOEXEC));
    const Revalidation needed = file ? revalidation_for(file) : Revalidation::flush;
    return std::exchange(revalidation_, needed) == needed ? status : look(expected);
  }

 private:
  Status look(const Expectation& expected) {
    const std::string_view directory = directory_name(expected.path);
    if (directory != name_ && !directory.empty() && begins_run(expected)) enter(directory);
    if (directory != name_ || !opened_)
      return revalidated_status(AT_FDCWD, expected.path, expected.links, revalidation_);
    const char* name = std::strrchr(expected.path, '/') + 1;
    return revalidated_status(opened_.get(), name, expected.links, revalidation_);
  }

  [[nodiscard]] bool begins_run(const Expectation& expected) const {
    const size_t worthwhile = revalidation_ == Revalidation::none ? 4 : 2;
    const size_t last = &expected - all_.data() + worthwhile - 1;
    return last < all_.size() && directory_name(all_[last].path) == directory_name(expected.path);
  }

  void enter(std::string_view directory) {
    std::array<char, 512> path{};
    if (directory.copy(path.data(), path.size()) == path.size()) return;
    name_ = directory;
    opened_ = Fd(open(path.data(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  }

  std::span<const Expectation> all_;
  std::string_view name_;
  Fd opened_;
  std::pair<uint64_t, uint64_t> mount_;
  Revalidation revalidation_ = Revalidation::none;
};

}  // namespace

BatchStatCheck::BatchStatCheck(std::span<const Expectation> expectations, StatCache& stat_cache)
    : expectations_(expectations),
      stat_cache_(stat_cache),
      summaries_((expectations.size() + group_size - 1) / group_size) {
  auto is_unwatched = [](const Expectation& expected) { return !expected.watched; };
  if (std::ranges::count_if(expectations, is_unwatched) >= enough_to_share)
    helper_.emplace([this] { work(); });
}

std::span<const Expectation> BatchStatCheck::group(size_t index) const {
  const auto rest = expectations_.subspan(index * group_size);
  return rest.first(std::min(rest.size(), group_size));
}

void BatchStatCheck::work() {
  StampFinder finder(expectations_);
  for (size_t index = 0; (index = next_++) < summaries_.size();)
    summaries_[index] = summarise(group(index), std::ref(finder));
}

std::vector<std::span<const Expectation>> BatchStatCheck::finish() {
  std::vector<std::span<const Expectation>> unknown;
  if (summaries_.empty()) return unknown;
  work();
  helper_.reset();
  Hasher hasher;
  for (const Digest& summary : summaries_) hasher.field('g', summary);
  const Digest whole = hasher.finish();
  if (stat_cache_.has_passed(whole)) return unknown;
  for (size_t index = 0; index < summaries_.size(); ++index) {
    if (!stat_cache_.has_passed(summaries_[index])) unknown.push_back(group(index));
  }
  if (unknown.empty()) stat_cache_.note_passed(whole);
  return unknown;
}

}  // namespace kiln::toolchain
