#include "cache/store.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/units.hpp"

namespace kiln::cache {
namespace {

/// The clock now, plus a credit. The clock counts publications, so a credit of `totals.entries`
/// lets an entry sit unused while the whole store turns over once. A 100 ms build earns that much,
/// and each doubling of its cost about as much again. Beyond 1 MiB the cost counts per MiB.
uint64_t worth_of(const Entry& entry, const Totals& totals) {
  const double mebibytes = std::max(1.0, static_cast<double>(entry.bytes) / 0x1p20);
  const double turnovers = std::log2(1 + static_cast<double>(entry.milliseconds) / 100 / mebibytes);
  return totals.clock + static_cast<uint64_t>(turnovers * static_cast<double>(totals.entries + 1));
}

std::unique_ptr<Index> open_index(const StoreDirectory& directory, uint64_t max_entries,
                                  bool synced) {
  constexpr std::string_view name = "index";
  try {
    return std::make_unique<Index>(directory / name, max_entries, synced);
  } catch (const lmdb::Damaged&) {
    directory.set_aside(name);
    return std::make_unique<Index>(directory / name, max_entries, synced);
  }
}

}  // namespace

void Caps::check_room_for(uint64_t size) const {
  if (size <= std::min(bytes, owner_bytes)) return;
  fail("a result of ", format_size(size), " does not fit under ",
       owner_bytes < bytes ? "user_max_size" : "max_size", ", which is ",
       format_size(std::min(bytes, owner_bytes)));
}

Store::Store(std::string path, const Caps& caps, bool synced)
    : caps_(caps),
      room_for_entries_(std::max<uint64_t>(caps.entries, 65'536) * 2),
      directory_(std::move(path)),
      blobs_(directory_ / "blobs"),
      index_(open_index(directory_, caps.entries, synced)) {}

std::vector<Entry> Store::find(const Digest& key, Time time) const {
  std::vector<Entry> entries = index_->find(key);
  std::erase_if(entries,
                [&](const Entry& each) { return each.expires != 0 && each.expires <= time; });
  return entries;
}

size_t Store::publish(const Draft& draft, Time time) {
  std::unordered_map<Digest, std::string_view> contents;
  std::unordered_map<Digest, uint64_t> sizes;
  Entry entry;
  auto name = [&](std::string_view bytes) {
    caps_.check_room_for(entry.bytes + Blobs::disk_size(bytes.size()));  // Before reading it.
    const Digest digest = Digest::of(bytes);
    if (contents.emplace(digest, bytes).second) {
      entry.bytes += sizes[digest] = Blobs::disk_size(bytes.size());
    }
    return digest;
  };
  entry.id = {draft.key, name(draft.trace)};
  entry.report = name(draft.report);
  entry.recipe = name(draft.recipe);
  for (std::string_view output : draft.outputs) entry.outputs.push_back(name(output));
  entry.milliseconds = draft.milliseconds;
  entry.used = time;
  entry.expires = draft.expires;
  entry.redirect = draft.redirect;
  entry.owner = draft.owner;

  Index::Change change(*index_);
  if (auto old = change.get(entry.id)) change.remove(*old);
  size_t evicted = 0;
  if (auto siblings = change.find(draft.key); siblings.size() >= max_entries_per_key) {
    change.remove(siblings.back());
    ++evicted;
  }
  entry.worth = worth_of(entry, change.totals());
  change.add(entry, sizes);
  evicted += evict(change, entry.id, entry.owner);
  evicted += evict(change, entry.id, std::nullopt);
  remove_freed(change);
  try {
    for (const auto& [digest, bytes] : contents) blobs_.write(digest, bytes);
  } catch (const std::runtime_error&) {
    change.remove(entry);
    remove_freed(change);
    change.commit();  // The evictions have happened.
    throw;
  }
  change.commit();
  return evicted;
}

void Store::record_uses(std::span<const Use> uses) {
  if (uses.empty()) return;
  Index::Change change(*index_);
  for (const Use& use : uses) {
    const auto before = change.get(use.id);
    if (!before) continue;
    Entry after = *before;
    after.used = use.time;
    after.worth = worth_of(after, change.totals());
    change.replace(*before, after);
  }
  change.commit();
}

void Store::set_caps(const Caps& caps) {
  caps_ = caps;
  caps_.entries = std::min(caps.entries, room_for_entries_);
}

size_t Store::trim() {
  Index::Change change(*index_);
  size_t evicted = 0;
  for (const uid_t owner : change.owners()) evicted += evict(change, {}, owner);
  evicted += evict(change, {}, std::nullopt);
  remove_freed(change);
  if (evicted != 0) change.commit();
  return evicted;
}

bool Store::remove_if_damaged(const EntryId& id) {
  Index::Change change(*index_);
  const auto entry = change.get(id);
  auto is_sound = [&](const Digest& digest) { return blobs_.is_sound(digest); };
  if (!entry || std::ranges::all_of(entry->blobs(), is_sound)) return false;
  change.remove(*entry);
  remove_freed(change);
  change.commit();
  return true;
}

size_t Store::sweep(unsigned shard) {
  return blobs_.sweep(shard, [&](const Digest& digest) { return index_->has_blob(digest); });
}

size_t Store::evict(Index::Change& change, const EntryId& spared, std::optional<uid_t> owner) {
  auto is_over = [&] {
    if (!owner)
      return change.totals().bytes > caps_.bytes || change.totals().entries > caps_.entries;
    const Usage usage = change.usage(*owner);
    return usage.bytes > caps_.owner_bytes || usage.entries > caps_.owner_entries;
  };
  size_t evicted = 0;
  while (is_over()) {
    const auto victim = change.least_worthy(spared, owner);
    if (!victim) break;
    change.remove(*victim);
    ++evicted;
  }
  return evicted;
}

void Store::remove_freed(Index::Change& change) {
  for (const Digest& digest : change.take_freed()) blobs_.remove(digest);
}

}  // namespace kiln::cache
