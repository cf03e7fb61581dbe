#include "cache/store/store.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/units.hpp"

namespace kiln::cache {
namespace {

/// An entry's priority is the clock plus a credit. The clock counts publications, so a credit of
/// `totals.entries` lets it sit unused while the whole store turns over once. A 100 ms build earns
/// that much, and each doubling of its cost about as much again. Beyond 1 MiB, cost is per MiB.
uint64_t priority_of(const Entry& entry, const Totals& totals) {
  const double mebibytes = std::max(1.0, static_cast<double>(entry.bytes) / 0x1p20);
  const double turnovers = std::log2(1 + static_cast<double>(entry.milliseconds) / 100 / mebibytes);
  return totals.clock + static_cast<uint64_t>(turnovers * static_cast<double>(totals.entries + 1));
}

constexpr size_t max_evictions_at_once = 1000;

}  // namespace

/// A change to the index that also removes blobs, and lists the entries that it discards.
struct Store::Edit {
  void discard(const Entry& entry, std::string cause) {
    change.remove(entry);
    removals.push_back({entry.id, now(), std::move(cause)});
  }

  [[nodiscard]] bool is_over(const Caps& caps, std::optional<uid_t> owner) const {
    if (!owner) return change.totals().bytes > caps.bytes || change.totals().entries > caps.entries;
    const Usage used = change.usage(*owner);
    return used.bytes > caps.owner_bytes || used.entries > caps.owner_entries;
  }

  /// Evicts until the owner or the store is within the caps, or this edit has removed `limit`.
  void evict(const Caps& caps, std::optional<uid_t> owner, size_t limit, const EntryId& spared = {},
             const std::string& cause = "evicted") {
    while (removals.size() < limit && is_over(caps, owner)) {
      const auto victim = change.next_to_evict(spared, owner);
      if (!victim) break;
      discard(*victim, cause);
    }
  }

  /// Makes room for one more entry of the key.
  void evict_traces(const Digest& key) {
    std::vector<Entry> unpinned = change.find(key);
    std::erase_if(unpinned, [](const Entry& each) { return each.pinned; });
    for (; unpinned.size() >= max_entries_per_key; unpinned.pop_back())
      discard(unpinned.back(), "evicted");
  }

  /// Gives a new entry those of its key's pins that have no entry.
  void adopt_pins(Entry& entry) {
    for (const Pin& pin : change.pins_of(entry.id.key)) {
      if (const auto holder = change.get(pin.id); holder && holder->pinned) continue;
      if (pin.id != entry.id) change.set_pin(pin, false);
      change.set_pin({entry.id, pin.owner, pin.tag}, true);
      entry.pinned = true;
      entry.owner = pin.owner;
    }
  }

  void set_pinned(const Entry& before, bool pinned) {
    Entry after = before;
    after.pinned = pinned;
    if (before.pinned != pinned) change.replace(before, after);
  }

  void remove_freed() {
    for (const Digest& digest : change.take_freed()) blobs.remove(digest);
  }

  Index::Change& change;
  Blobs& blobs;
  std::vector<Removal> removals{};
};

void Caps::check_room_for(uint64_t size) const {
  if (size <= std::min(bytes, owner_bytes)) return;
  fail("a result of ", format_size(size), " does not fit under ",
       owner_bytes < bytes ? "user_max_size" : "max_size", ", which is ",
       format_size(std::min(bytes, owner_bytes)));
}

Store::Store(std::string path, const Caps& caps, bool synced)
    : caps_(caps),
      directory_(std::move(path)),
      blobs_(directory_.path(blobs_name), directory_ / blobs_name),
      catalog_(directory_, blobs_, synced) {}

std::vector<Entry> Store::find(const Digest& key, Time time) const {
  std::vector<Entry> entries = catalog_.read(&Index::find, key);
  std::erase_if(entries, [&](auto& each) { return each.expires != 0 && each.expires <= time; });
  return entries;
}

std::optional<Entry> Store::get(const EntryId& id) const { return catalog_.read(&Index::get, id); }

bool Store::is_sound(const Entry& entry) const {
  return std::ranges::all_of(entry.blobs(), std::bind_front(&Blobs::is_sound, &blobs_));
}

std::vector<Removal> Store::take_removals() const {
  const std::lock_guard lock(mutex_);
  return std::exchange(removals_, {});
}

size_t Store::edit(const std::function<void(Edit&)>& make) {
  std::vector<Removal> removals;
  catalog_.write([&](Index::Change& change) {
    Edit edit{change, blobs_};
    make(edit);
    edit.remove_freed();  // Before the commit, which may need the room.
    removals = std::move(edit.removals);
  });
  const std::lock_guard lock(mutex_);
  removals_.insert(removals_.end(), removals.begin(), removals.end());
  return removals.size();
}

size_t Store::publish(const NewEntry& draft, Time time) {
  std::map<Digest, Footprint> footprints;
  std::map<Digest, BlobFile> unwritten;
  Entry entry;
  auto add_blob = [&](const NewOutput& blob, bool is_trace = false) {
    const auto& [bytes, large] = blob;
    const uint64_t size = large != nullptr ? large->file.size() : bytes.size();
    if (size > Blobs::max_compressed_bytes) caps_.check_room_for(size);
    const Digest digest = large != nullptr ? large->digest : Digest::of(bytes);
    if (footprints.contains(digest)) return digest;
    std::optional<Footprint> footprint;
    if (large == nullptr) footprint = blobs_.verify(digest);
    if (large != nullptr && blobs_.open(digest)) footprint = {Blobs::disk_size(size)};
    if (!footprint) {
      BlobFile file = large != nullptr ? BlobFile(*large)
                      : is_trace       ? trace_bases_.pack(bytes, digest, draft.owner, blobs_)
                                       : BlobFile(bytes);
      footprint = unwritten.emplace(digest, std::move(file)).first->second.footprint();
    }
    footprints[digest] = *footprint;
    if (const auto base = footprint->base) {
      entry.bases.push_back(*base);
      footprints[*base] = {blobs_.size_of(*base).value_or(0)};
    }
    return digest;
  };
  entry.id = {draft.key, add_blob(draft.trace, true)};
  entry.report = add_blob(draft.report);
  entry.recipe = add_blob(draft.recipe);
  for (const NewOutput& output : draft.outputs) entry.outputs.push_back(add_blob(output));
  entry.milliseconds = draft.milliseconds;
  entry.used = time;
  entry.expires = draft.expires;
  entry.redirect = draft.redirect;
  entry.owner = draft.owner;
  entry.origin = draft.origin;
  entry.foreign = draft.foreign;
  for (const auto& [digest, footprint] : footprints)
    entry.bytes += entry.sizes.emplace_back(footprint.disk_size);
  caps_.check_room_for(entry.bytes);

  std::exception_ptr failure;
  const size_t evicted = edit([&](Edit& edit) {
    Entry added = entry;
    if (auto old = edit.change.get(added.id)) edit.change.remove(*old);
    if (added.expires == 0) edit.adopt_pins(added);
    if (!added.pinned) edit.evict_traces(draft.key);
    added.priority = std::max(priority_of(added, edit.change.totals()),
                              draft.evict_last ? edit.change.highest_priority() : 0);
    edit.change.add(added);
    edit.evict(caps_, added.owner, SIZE_MAX, added.id);
    edit.evict(caps_, std::nullopt, SIZE_MAX, added.id);
    if (edit.is_over(caps_, added.owner) || edit.is_over(caps_, std::nullopt))
      fail("pinned entries leave no room for a result");
    edit.remove_freed();
    try {
      for (const auto& [digest, file] : unwritten) blobs_.write(digest, file);
    } catch (const std::runtime_error&) {
      edit.change.remove(added);  // The evictions have happened, so the rest is committed.
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  return evicted;
}

size_t Store::pin(uid_t owner, const std::string& tag, std::span<const EntryId> ids) {
  constexpr uint64_t max_pins = 1'000'000;
  if (tag.find('\0') != std::string::npos) fail("a tag with a NUL in it cannot be pinned");
  auto check = [](const Usage& pins, uint64_t bytes, uint64_t entries, std::string_view whose) {
    if (pins.pinned_bytes <= bytes / 2 && pins.pinned_entries <= entries / 2) return;
    fail(whose, " pins would come to ", format_size(pins.pinned_bytes), " in ", pins.pinned_entries,
         " entries, and may take only half of ", format_size(bytes), " and of ", entries);
  };
  size_t count = 0;
  edit([&](Edit& edit) {
    Index::Change& change = edit.change;
    count = 0;
    for (const EntryId& id : ids) {
      const auto entry = change.get(id);
      if (!entry || entry->owner != owner || entry->expires != 0) continue;
      change.set_pin({id, owner, tag}, true);
      edit.set_pinned(*entry, true);
      ++count;
    }
    if (change.records().empty()) return;
    Usage all;
    for (const uid_t each : change.owners()) {
      all.pinned_bytes += change.usage(each).pinned_bytes;
      all.pinned_entries += change.usage(each).pinned_entries;
    }
    check(change.usage(owner), caps_.owner_bytes, caps_.owner_entries, "your");
    check(all, caps_.bytes, caps_.entries, "the store's");
    if (change.count_pins(owner) > max_pins)
      fail("your tags would have more than ", max_pins, " pins together. Unpin some");
  });
  return count;
}

void Store::unpin(std::span<const Pin> pins) {
  edit([&](Edit& edit) {
    for (const Pin& pin : pins) {
      edit.change.set_pin(pin, false);
      const auto entry = edit.change.get(pin.id);
      if (entry && std::ranges::count(edit.change.pins_of(pin.id.key), pin.id, &Pin::id) == 0)
        edit.set_pinned(*entry, false);
    }
  });
}

void Store::record_uses(std::span<const Use> uses) {
  if (uses.empty()) return;
  catalog_.write([&](Index::Change& change) {
    for (const Use& use : uses) {
      const auto before = change.get(use.id);
      if (!before) continue;
      Entry after = *before;
      after.used = use.time;
      after.priority = priority_of(after, change.totals());
      change.replace(*before, after);
    }
  });
}

void Store::record_caps(std::string_view caps) {
  catalog_.write([&](Index::Change& change) { change.set_caps(caps); });
}

size_t Store::trim() {
  return edit([&](Edit& edit) {
    for (const uid_t owner : edit.change.owners()) edit.evict(caps_, owner, max_evictions_at_once);
    edit.evict(caps_, std::nullopt, max_evictions_at_once);
  });
}

size_t Store::shrink_to(uint64_t bytes, std::optional<uid_t> owner) {
  return edit([&](Edit& edit) {
    edit.evict({bytes, UINT64_MAX, bytes, UINT64_MAX}, owner, max_evictions_at_once, {},
               removed_by_gc);
  });
}

size_t Store::remove(std::span<const EntryId> ids, const std::string& cause) {
  return edit([&](Edit& edit) {
    for (const EntryId& id : ids) {
      const auto entry = edit.change.get(id);
      if (!entry) continue;
      edit.discard(*entry, cause);
      for (const Pin& pin : edit.change.pins_of(id.key)) {
        if (pin.id == id && entry->pinned) edit.change.set_pin(pin, false);
      }
    }
  });
}

bool Store::check_records() {
  const bool has_sound_catalog = catalog_.check();
  return !directory_.repair_format() && has_sound_catalog;
}

bool Store::remove_if_damaged(const EntryId& id) {
  const auto entry = get(id);
  if (!entry || is_sound(*entry)) return false;
  edit([&](Edit& edit) {
    if (const auto current = edit.change.get(id)) edit.discard(*current, "found damaged");
  });
  directory_.damage().add("a blob was damaged or missing, and its entry was removed", 1);
  return true;
}

size_t Store::sweep(unsigned shard) {
  directory_.require_in_place();
  return blobs_.sweep(shard, [&](auto& digest) { return catalog_.read(&Index::has_blob, digest); });
}

}  // namespace kiln::cache
