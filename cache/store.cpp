#include "cache/store.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/error.hpp"
#include "base/units.hpp"

namespace kiln::cache {
namespace {

constexpr std::string_view index_name = "index";

/// The clock now, plus a credit. The clock counts publications, so a credit of `totals.entries`
/// lets an entry sit unused while the whole store turns over once. A 100 ms build earns that much,
/// and each doubling of its cost about as much again. Beyond 1 MiB the cost counts per MiB.
uint64_t worth_of(const Entry& entry, const Totals& totals) {
  const double mebibytes = std::max(1.0, static_cast<double>(entry.bytes) / 0x1p20);
  const double turnovers = std::log2(1 + static_cast<double>(entry.milliseconds) / 100 / mebibytes);
  return totals.clock + static_cast<uint64_t>(turnovers * static_cast<double>(totals.entries + 1));
}

size_t set_pins(Index::Change& change, uid_t owner, std::span<const EntryId> ids, bool pinned) {
  size_t count = 0;
  for (const EntryId& id : ids) {
    const auto before = change.get(id);
    if (!before || before->owner != owner || before->expires != 0 || !(pinned || before->pinned))
      continue;
    Entry after = *before;
    after.pinned = pinned;
    change.replace(*before, after);
    ++count;
  }
  return count;
}

std::unique_ptr<Index> open_index(const StoreDirectory& directory, uint64_t max_entries,
                                  bool synced) {
  try {
    return std::make_unique<Index>(directory / index_name, max_entries, synced);
  } catch (const lmdb::Damaged&) {
    directory.set_aside(index_name);
    return std::make_unique<Index>(directory / index_name, max_entries, synced);
  }
}

}  // namespace

/// A change to the index that also removes blobs, and keeps account of the entries that go.
class Store::Edit : public Index::Change {
 public:
  explicit Edit(Store& store) : Change(*store.index_), store_(store) {}

  void discard(const Entry& entry, std::string fate) {
    remove(entry);
    removals_.push_back({entry.id, now(), std::move(fate)});
  }

  [[nodiscard]] bool is_over(const Caps& caps, std::optional<uid_t> owner) const {
    if (!owner) return totals().bytes > caps.bytes || totals().entries > caps.entries;
    const Usage used = usage(*owner);
    return used.bytes > caps.owner_bytes || used.entries > caps.owner_entries;
  }

  void evict(const Caps& caps, std::optional<uid_t> owner, const EntryId& spared = {},
             const std::string& fate = "evicted") {
    while (is_over(caps, owner)) {
      const auto victim = least_worthy(spared, owner);
      if (!victim) break;
      discard(*victim, fate);
    }
  }

  void remove_freed() {
    for (const Digest& digest : take_freed()) store_.blobs_.remove(digest);
  }

  /// Commits, and says how many entries were discarded.
  size_t finish() {
    remove_freed();
    commit();
    const std::lock_guard lock(store_.mutex_);
    store_.removals_.insert(store_.removals_.end(), removals_.begin(), removals_.end());
    return removals_.size();
  }

 private:
  Store& store_;
  std::vector<Removal> removals_;
};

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

Store::~Store() {
  if (is_ruined() && directory_.is_in_place())
    std::rename((directory_ / index_name).c_str(), aside(directory_ / index_name).c_str());
}

void Store::guard_against_crashes(const std::string& path) {
  static const std::string index = concat(path, '/', index_name);
  static const std::string new_name = aside(index);
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int number) {
    if (lmdb::is_in_use_by_this_thread()) std::rename(index.c_str(), new_name.c_str());
    std::raise(number);
  };
  for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE}) sigaction(number, &action, nullptr);
}

std::vector<Entry> Store::find(const Digest& key, Time time) const {
  std::vector<Entry> entries = index_->find(key);
  std::erase_if(entries,
                [&](const Entry& each) { return each.expires != 0 && each.expires <= time; });
  return entries;
}

std::optional<Entry> Store::get(const EntryId& id) const {
  for (Entry& entry : index_->find(id.key)) {
    if (entry.id == id) return std::move(entry);
  }
  return std::nullopt;
}

bool Store::is_sound(const Entry& entry) const {
  return std::ranges::all_of(entry.blobs(),
                             [&](const Digest& digest) { return blobs_.is_sound(digest); });
}

std::vector<Removal> Store::take_removals() const {
  const std::lock_guard lock(mutex_);
  return std::exchange(removals_, {});
}

size_t Store::publish(const Draft& draft, Time time) {
  auto evicted = try_to_publish(draft, time);
  // Damaged totals look just like a store that is full of pins.
  if (!evicted && check_index(true) != 0) evicted = try_to_publish(draft, time);
  if (!evicted) fail("pinned entries leave no room for a result");
  return *evicted;
}

std::optional<size_t> Store::try_to_publish(const Draft& draft, Time time) {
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
  entry.origin = draft.origin;

  Edit edit(*this);
  if (auto old = edit.get(entry.id)) {
    edit.remove(*old);
    entry.pinned = old->pinned;
    if (old->pinned) entry.owner = old->owner;
  }
  if (auto siblings = edit.find(draft.key); siblings.size() >= max_entries_per_key) {
    edit.discard(
        std::ranges::min(siblings, {},
                         [](const Entry& each) { return std::pair(each.pinned, each.used); }),
        "evicted");
  }
  entry.worth = worth_of(entry, edit.totals());
  edit.add(entry, sizes);
  edit.evict(caps_, entry.owner, entry.id);
  edit.evict(caps_, std::nullopt, entry.id);
  if (edit.is_over(caps_, entry.owner) || edit.is_over(caps_, std::nullopt)) return std::nullopt;
  edit.remove_freed();
  try {
    for (const auto& [digest, bytes] : contents) blobs_.write(digest, bytes);
  } catch (const std::runtime_error&) {
    edit.remove(entry);
    edit.finish();  // The evictions have happened.
    throw;
  }
  return edit.finish();
}

size_t Store::pin(uid_t owner, std::span<const EntryId> ids) {
  Index::Change change(*index_);
  const size_t count = set_pins(change, owner, ids, true);
  auto check = [](const Usage& pins, uint64_t bytes, uint64_t entries, std::string_view whose) {
    if (pins.pinned_bytes <= bytes / 2 && pins.pinned_entries <= entries / 2) return;
    fail(whose, " pins would come to ", format_size(pins.pinned_bytes), " in ", pins.pinned_entries,
         " entries, and may take only half of ", format_size(bytes), " and of ", entries);
  };
  Usage all;
  for (const uid_t each : change.owners()) {
    all.pinned_bytes += change.usage(each).pinned_bytes;
    all.pinned_entries += change.usage(each).pinned_entries;
  }
  check(change.usage(owner), caps_.owner_bytes, caps_.owner_entries, "your");
  check(all, caps_.bytes, caps_.entries, "the store's");
  change.commit();
  return count;
}

size_t Store::unpin(uid_t owner, std::optional<std::span<const EntryId>> ids) {
  Index::Change change(*index_);
  const size_t count = ids ? set_pins(change, owner, *ids, false)
                           : set_pins(change, owner, change.pinned_by(owner), false);
  change.commit();
  return count;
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
  Edit edit(*this);
  const uint64_t before = edit.totals().entries;
  for (const uid_t owner : edit.owners()) edit.evict(caps_, owner);
  edit.evict(caps_, std::nullopt);
  return edit.totals().entries == before ? 0 : edit.finish();
}

size_t Store::shrink_to(uint64_t bytes, std::optional<uid_t> owner) {
  Edit edit(*this);
  edit.evict({bytes, UINT64_MAX, bytes, UINT64_MAX}, owner, {}, collected);
  return edit.finish();
}

size_t Store::remove(std::span<const EntryId> ids, const std::string& fate) {
  Edit edit(*this);
  for (const EntryId& id : ids) {
    if (const auto entry = edit.get(id)) edit.discard(*entry, fate);
  }
  return edit.finish();
}

size_t Store::check_index(bool repair) {
  Index::Change change(*index_);
  const size_t wrong = change.reconcile([&](const Digest& digest) {
    std::error_code missing;
    const uint64_t bytes = std::filesystem::file_size(blobs_.path_of(digest), missing);
    return missing ? 0 : Blobs::disk_size(bytes);
  });
  if (repair && wrong != 0) change.commit();
  return wrong;
}

bool Store::remove_if_damaged(const EntryId& id) {
  const auto entry = get(id);
  return entry && !is_sound(*entry) && remove({&id, 1}, "found damaged") != 0;
}

size_t Store::sweep(unsigned shard) {
  return blobs_.sweep(shard, [&](const Digest& digest) { return index_->has_blob(digest); });
}

}  // namespace kiln::cache
