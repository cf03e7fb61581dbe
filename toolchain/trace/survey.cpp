#include "toolchain/trace/survey.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

constexpr size_t sheaf_size = 32;

/// Paths are left out: it is the files that the stamps name that have passed.
template <class Look>
Digest summarise(std::span<const Claim> sheaf, const Look& look) {
  Hasher hasher;
  for (const Claim& claim : sheaf) {
    const Status status = look(claim);
    const std::array<int, 3> kinds{static_cast<int>(claim.kind), static_cast<int>(status.kind),
                                   status.error};
    hasher.add(bytes_of(kinds)).add(bytes_of(*claim.hash)).add(bytes_of(status.stamp));
  }
  return hasher.finish();
}

/// Most of a `stat` is the walk down its path, so for a run of neighbours that is done once.
/// It allocates nothing, since a thread's first allocation sets up a heap.
class Walker {
 public:
  Status look(const Claim& claim, std::span<const Claim> sheaf) {
    const std::string_view directory = directory_name(claim.path);
    if (directory != name_ && begins_run(claim, sheaf)) enter(directory);
    if (directory != name_ || !opened_) return status_of(claim.path, claim.links);
    return status_in(opened_, std::strrchr(claim.path, '/') + 1, claim.links);
  }

 private:
  static bool begins_run(const Claim& claim, std::span<const Claim> sheaf) {
    constexpr size_t worthwhile = 4;
    const size_t last = &claim - sheaf.data() + worthwhile - 1;
    return last < sheaf.size() && directory_name(sheaf[last].path) == directory_name(claim.path);
  }

  void enter(std::string_view directory) {
    std::array<char, 512> path{};
    if (directory.copy(path.data(), path.size()) == path.size()) return;
    name_ = directory;
    opened_ = Fd(open(path.data(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  }

  std::string_view name_;
  Fd opened_;
};

}  // namespace

Survey::Survey(std::span<const Claim> claims, Memo& memo)
    : claims_(claims), memo_(memo), known_((claims.size() + sheaf_size - 1) / sheaf_size) {
  if (!claims.empty()) helper_.emplace([this] { work(); });
}

std::span<const Claim> Survey::sheaf(size_t index) const {
  const auto rest = claims_.subspan(index * sheaf_size);
  return rest.first(std::min(rest.size(), sheaf_size));
}

void Survey::work() {
  Walker walker;
  for (size_t index = 0; (index = next_++) < known_.size();) {
    auto look = [&](const Claim& claim) { return walker.look(claim, sheaf(index)); };
    known_[index] = memo_.has_passed(summarise(sheaf(index), look)) ? 1 : 0;
  }
}

std::vector<std::span<const Claim>> Survey::finish() {
  work();
  helper_.reset();
  std::vector<std::span<const Claim>> unknown;
  for (size_t index = 0; index < known_.size(); ++index) {
    if (known_[index] == 0) unknown.push_back(sheaf(index));
  }
  return unknown;
}

void Survey::vouch(std::span<const Claim> sheaf,
                   const std::function<Status(const Claim&)>& status_of, Memo& memo) {
  memo.note_passed(summarise(sheaf, status_of));
}

}  // namespace kiln::toolchain
