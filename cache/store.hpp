// Entries on disk, under a cap.
//
// An entry appears all at once, when the index commits, and only after its blobs are in place. A
// crash can leave blobs that no entry needs, which sweep() removes, or an evicted entry whose blobs
// are gone, which is a miss like any other damage.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "cache/blobs.hpp"
#include "cache/index.hpp"
#include "cache/store_directory.hpp"

namespace kiln::cache {

/// How many traces one request may have entries for.
inline constexpr size_t max_entries_per_key = 16;

/// The fate of what `kiln gc` removes.
inline constexpr const char* collected = "removed by kiln gc";

struct Caps {
  uint64_t bytes;
  uint64_t entries;
  /// An owner who passes these makes room from their own entries, and so not from anyone else's.
  uint64_t owner_bytes = UINT64_MAX;
  uint64_t owner_entries = UINT64_MAX;

  /// Throws unless one entry of this size could be stored.
  void check_room_for(uint64_t size) const;
};

struct Draft {
  Digest key;
  std::string_view trace;
  std::string_view report;
  std::string_view recipe;
  std::vector<std::string_view> outputs;
  uint64_t milliseconds = 0;
  Time expires = 0;
  bool redirect = false;
  uid_t owner = 0;
  std::optional<Digest> origin{};
};

/// Const members are for any thread. The others are for one thread at a time.
class Store {
 public:
  /// An index that cannot be opened for damage is set aside, and the store starts empty.
  Store(std::string path, const Caps& caps, bool synced = true);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  /// From now on, a crash of this process within the index of the store at `path` sets that aside,
  /// so that the next process does not crash too.
  static void guard_against_crashes(const std::string& path);

  [[nodiscard]] const StoreDirectory& directory() const { return directory_; }
  [[nodiscard]] const Blobs& blobs() const { return blobs_; }
  [[nodiscard]] Totals totals() const { return index_->totals(); }
  [[nodiscard]] Usage usage(uid_t owner) const { return index_->usage(owner); }
  /// The key's entries that have not expired, the most recently used first.
  [[nodiscard]] std::vector<Entry> find(const Digest& key, Time time) const;
  [[nodiscard]] std::optional<Entry> get(const EntryId& id) const;
  /// Of one owner's entries, or of all.
  [[nodiscard]] std::vector<Use> last_uses(std::optional<uid_t> owner) const {
    return index_->last_uses(owner);
  }
  /// Whether each of its blobs verifies.
  [[nodiscard]] bool is_sound(const Entry& entry) const;
  /// What has gone since this was last asked.
  [[nodiscard]] std::vector<Removal> take_removals() const;
  /// Whether the index has turned out to be past mending. It is set aside when the store closes.
  [[nodiscard]] bool is_ruined() const { return index_->is_damaged(); }
  void release_memory() const { index_->release_memory(); }

  /// Makes room, then stores, in place of any entry with the same key and trace. Returns how many
  /// entries it evicted. Throws if the draft alone exceeds the cap, or the disk is full.
  size_t publish(const Draft& draft, Time time);
  /// Exempts from eviction those of the entries that are the owner's, and says how many they are.
  /// Throws, and pins none, if pins would take more than half of a cap.
  size_t pin(uid_t owner, std::span<const EntryId> ids);
  /// The reverse, for these or else for all of the owner's.
  size_t unpin(uid_t owner, std::optional<std::span<const EntryId>> ids);
  /// Renews the entries' worth.
  void record_uses(std::span<const Use> uses);
  /// The index was sized when it was opened, so the cap on entries can at most double.
  void set_caps(const Caps& caps);
  /// Evicts down to the caps, which may have been lowered.
  size_t trim();
  /// Evicts until one owner's entries, or else all, take no more than this, or only pins are left.
  size_t shrink_to(uint64_t bytes, std::optional<uid_t> owner);
  /// Says how many of them were there.
  size_t remove(std::span<const EntryId> ids, const std::string& fate);
  /// How many of the index's rows contradict its entries.
  size_t check_index(bool repair);
  /// Removes the entry if one of its blobs does not verify, and says whether it did.
  bool remove_if_damaged(const EntryId& id);
  /// Removes one shard's orphans, and says how many.
  size_t sweep(unsigned shard);

 private:
  class Edit;

  /// Nothing if there is no room.
  std::optional<size_t> try_to_publish(const Draft& draft, Time time);

  Caps caps_;
  uint64_t room_for_entries_;
  StoreDirectory directory_;
  Blobs blobs_;
  std::unique_ptr<Index> index_;
  mutable std::mutex mutex_;
  mutable std::vector<Removal> removals_;
};

}  // namespace kiln::cache
