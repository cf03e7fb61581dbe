#include "toolchain/trace/stat_cache.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/random.hpp"
#include "schema/codec.hpp"

namespace kiln::toolchain {
namespace {

constexpr size_t ways = 4;
constexpr size_t buckets = 16384;
constexpr size_t slot_bytes = 64;
constexpr size_t table_bytes = buckets * ways * slot_bytes;

/// The finaliser of SplitMix64, chained. Only a user's own processes write the table, so nobody
/// gains by forging a collision.
uint64_t mix(uint64_t state, std::initializer_list<uint64_t> words) {
  for (uint64_t word : words) {
    state = (state ^ word) + 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    state ^= state >> 31;
  }
  return state;
}

}  // namespace

uint64_t current_view() {
  const auto boot = try_read_file("/proc/sys/kernel/random/boot_id");
  Hasher hasher;
  hasher.field('b', boot ? *boot : concat(random_number<uint64_t>()));
  hasher.field('v', concat(schema::generation));  // A saved table outlives an upgrade.
  hasher.field('m', link_target("/proc/self/ns/mnt").value_or(""));
  hasher.field('u', link_target("/proc/self/ns/user").value_or(""));
  __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  syscall(SYS_capget, &self, capabilities.data());
  hasher.field('c', concat(capabilities[0].effective, ' ', capabilities[1].effective));
  std::vector<gid_t> groups(std::max(getgroups(0, nullptr), 0));
  groups.resize(std::max(getgroups(groups.size(), groups.data()), 0));
  groups.insert(groups.end(), {getegid(), geteuid()});
  for (gid_t group : groups) hasher.field('g', concat(group));
  return hasher.finish().prefix();
}

struct StatCache::Slot {
  using Words = std::array<uint64_t, slot_bytes / 8>;

  std::array<uint64_t, 2> name;  ///< 128 bits of the view, the stamp and the question.
  std::array<uint64_t, 4> digest;
  uint64_t flag;
  uint64_t checksum;

  [[nodiscard]] uint64_t sum() const {
    return mix(name[0], {name[1], digest[0], digest[1], digest[2], digest[3], flag});
  }

  Slot load() {
    Words words;
    auto* shared = reinterpret_cast<uint64_t*>(this);
    for (uint64_t& word : words) word = std::atomic_ref(*shared++).load(std::memory_order_relaxed);
    return std::bit_cast<Slot>(words);
  }

  void store(const Slot& value) {
    auto* shared = reinterpret_cast<uint64_t*>(this);
    for (uint64_t word : std::bit_cast<Words>(value)) {
      std::atomic_ref(*shared++).store(word, std::memory_order_relaxed);
    }
  }
};

Fd StatCache::create() {
  Fd table = make_memory_file("kiln-stat-cache");
  if (ftruncate(table.get(), table_bytes) != 0 ||
      fcntl(table.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    fail_errno("cannot create the stat cache");
  }
  return table;
}

StatCache::StatCache(const Fd& table) : table_(Mapping::shared(table)), view_(current_view()) {
  if (table_.bytes().size() != table_bytes) table_ = Mapping();
}

StatCache StatCache::for_sandboxes(const Fd& table) {
  StatCache stat_cache(Mapping::shared(table));
  if (fcntl(table.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0 && errno != EINVAL) {
    fail_errno("cannot seal the stat cache");
  }
  return stat_cache;
}

// Files that were installed together have neighbouring inodes, and so share this table's pages.
// Each run of inodes has its own place, since ext4 starts many directories at multiples of 8192.
StatCache::Slot* StatCache::bucket(const Stamp& stamp, uint64_t question) const {
  constexpr uint64_t run = 256;
  const uint64_t start = mix(view_, {stamp.device, question, stamp.inode / run});
  const size_t index = (start + stamp.inode % run) % buckets;
  return reinterpret_cast<Slot*>(table_.data()) + index * ways;
}

StatCache::Slot StatCache::named_slot(const Stamp& stamp, uint64_t question) const {
  Slot slot{};
  for (uint64_t seed = view_; uint64_t& half : slot.name) {
    half = mix(seed,
               {question, counts_mounts() ? stamp.mount : 0, stamp.device, stamp.inode, stamp.size,
                static_cast<uint64_t>(stamp.modified), static_cast<uint64_t>(stamp.changed)});
    seed = ~seed;
  }
  return slot;
}

std::optional<CachedDigest> StatCache::recall(const Stamp& stamp, uint64_t question) const {
  if (!has_table()) return std::nullopt;
  const Slot wanted = named_slot(stamp, question);
  for (Slot& shared : std::span(bucket(stamp, question), ways)) {
    const Slot slot = shared.load();
    if (slot.name == wanted.name && slot.checksum == slot.sum()) {
      return CachedDigest{std::bit_cast<Digest>(slot.digest), slot.flag != 0};
    }
  }
  return std::nullopt;
}

void StatCache::remember(const Stamp& stamp, uint64_t question, const CachedDigest& answer) {
  if (!has_table()) return;
  Slot slot = named_slot(stamp, question);
  slot.digest = std::bit_cast<decltype(slot.digest)>(answer.digest);
  slot.flag = answer.flag ? 1 : 0;
  slot.checksum = slot.sum();
  Slot* row = bucket(stamp, question);
  for (size_t way = ways - 1; way > 0; --way) row[way].store(row[way - 1].load());
  row[0].store(slot);
}

bool StatCache::has_passed(const Digest& summary) const {
  const auto answer = recall(Stamp{.inode = summary.prefix()}, 0);
  return answer && answer->digest == summary;
}

void StatCache::note_passed(const Digest& summary) {
  remember(Stamp{.inode = summary.prefix()}, 0, {summary});
}

}  // namespace kiln::toolchain
