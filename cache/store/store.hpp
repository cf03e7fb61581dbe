// The store: entries and their blobs on disk, kept within caps by eviction.
//
// An entry appears all at once, when the catalog commits, and only after its blobs are in place. A
// crash can leave blobs that no entry needs, which sweep() removes, or an evicted entry whose blobs
// are gone, which is a miss like any other damage.
#pragma once

#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "cache/store/blobs.hpp"
#include "cache/store/catalog.hpp"
#include "cache/store/store_directory.hpp"
#include "cache/store/trace_bases.hpp"

namespace kiln::cache {

/// How many entries one key may have, besides those that are pinned.
inline constexpr size_t max_entries_per_key = 16;

/// The Removal::cause of the entries that `kiln gc` removes.
inline constexpr const char* removed_by_gc = "removed by kiln gc";

struct Caps {
  uint64_t bytes;
  uint64_t entries;
  /// An owner who exceeds these two caps has their own entries evicted, not anyone else's.
  uint64_t owner_bytes = UINT64_MAX;
  uint64_t owner_entries = UINT64_MAX;

  /// Throws unless one entry of this size could be stored.
  void check_room_for(uint64_t size) const;
};

/// An output's bytes. One that is too large to compress may stay in its file, with its digest.
struct NewOutput {
  // NOLINTNEXTLINE(*-explicit-*)
  NewOutput(const std::convertible_to<std::string_view> auto& text) : bytes(text) {}
  explicit NewOutput(const LargeBlob& blob) : large(&blob) {}

  std::string_view bytes;
  const LargeBlob* large = nullptr;
};

struct NewEntry {
  Digest key;
  std::string_view trace;
  std::string_view report;
  std::string_view recipe;
  std::vector<NewOutput> outputs;
  uint64_t milliseconds = 0;
  Time expires = 0;
  bool redirect = false;
  uid_t owner = 0;
  std::optional<Digest> origin{};
  bool evict_last = false;  ///< Evict it only after every entry that is already stored.
  bool foreign = false;
};

/// Const members are for any thread. The others are for one thread at a time.
class Store {
 public:
  /// Damage to the store's files is repaired, now or when met, and logged in directory().damage().
  Store(std::string path, const Caps& caps, bool synced = true);

  [[nodiscard]] const StoreDirectory& directory() const { return directory_; }
  [[nodiscard]] const Blobs& blobs() const { return blobs_; }
  [[nodiscard]] uint64_t version() const { return catalog_.version(); }
  [[nodiscard]] Totals totals() const { return catalog_.read(&Index::totals); }
  [[nodiscard]] Usage usage(uid_t owner) const { return catalog_.read(&Index::usage, owner); }
  /// The key's entries that have not expired, the most recently used first.
  [[nodiscard]] std::vector<Entry> find(const Digest& key, Time time) const;
  [[nodiscard]] std::optional<Entry> get(const EntryId& id) const;
  /// When each of one owner's entries, or else every entry, was last used.
  [[nodiscard]] std::vector<Use> last_uses(std::optional<uid_t> owner) const {
    return catalog_.read(&Index::last_uses, owner);
  }
  /// The pins of one owner's tag, or all of that owner's pins, or else every pin.
  [[nodiscard]] std::vector<Pin> pins(std::optional<uid_t> owner,
                                      const std::optional<std::string>& tag = std::nullopt) const {
    return catalog_.read(&Index::pins, owner, tag);
  }
  [[nodiscard]] bool has_pins(uid_t owner, const std::string& tag) const {
    return catalog_.read(&Index::has_pins, owner, tag);
  }
  /// What was last given to record_caps(), or nothing.
  [[nodiscard]] std::string recorded_caps() const { return catalog_.read(&Index::caps); }
  /// Whether each of the entry's blobs verifies.
  [[nodiscard]] bool is_sound(const Entry& entry) const;
  /// Returns the entries that have been removed since the last call.
  [[nodiscard]] std::vector<Removal> take_removals() const;

  /// Makes room, then stores the entry in place of any with the same key and trace. It inherits the
  /// pins of that entry, and of any lost entry of its key. Returns how many entries were evicted.
  /// Throws if the entry alone exceeds a cap, or the disk is full.
  size_t publish(const NewEntry& draft, Time time);
  /// Exempts from eviction those of the entries that are the owner's, and returns how many.
  /// Throws, and pins none, if pins would take more than half of a cap.
  size_t pin(uid_t owner, const std::string& tag, std::span<const EntryId> ids);
  /// An entry stays pinned until the last of its pins goes.
  void unpin(std::span<const Pin> pins);
  /// Updates the entries' times of last use, and their priorities.
  void record_uses(std::span<const Use> uses);
  void set_caps(const Caps& caps) { caps_ = caps; }
  void record_caps(std::string_view caps);
  /// Evicts towards the caps, which may have been lowered. So that no call takes long, it stops
  /// after a thousand entries or so: call it until it returns zero.
  size_t trim();
  /// Like trim(), until one owner's entries, or else all, fit in `bytes` or are all pinned.
  size_t shrink_to(uint64_t bytes, std::optional<uid_t> owner);
  /// Removes the entries and their pins. Returns how many of the entries existed.
  size_t remove(std::span<const EntryId> ids, const std::string& cause);
  /// Checks the format file, index and journal in full, and repairs them. True if all were sound.
  bool check_records();
  /// Removes the entry, but not its pins, if one of its blobs does not verify. True if it did.
  bool remove_if_damaged(const EntryId& id);
  /// Removes the files in one shard that no entry needs, and returns how many.
  size_t sweep(unsigned shard);
  void release_memory() { catalog_.release_memory(); }

 private:
  struct Edit;

  /// Commits the edit that `make` performs, and returns how many entries it discarded.
  size_t edit(const std::function<void(Edit&)>& make);

  Caps caps_;
  StoreDirectory directory_;
  Blobs blobs_;
  TraceBases trace_bases_;
  mutable Catalog catalog_;
  mutable std::mutex mutex_;
  mutable std::vector<Removal> removals_;
};

}  // namespace kiln::cache
