// Which entries exist, in what order they would be evicted, and which blobs they need.
//
//   entries   key, trace                 -> Entry, and the first 8 bytes of its SHA-256
//   order     worth, used, key, trace    -> nothing
//   holdings  owner, then as in order    -> nothing
//   owners    owner                      -> entries, bytes, and the same for those pinned
//   blobs     digest                     -> references, bytes on disk
//   meta      "totals"                   -> entries, bytes, clock
//
// A pinned entry's worth counts as the greatest there is.
// Numbers are big-endian uint64. The totals are stored so that opening costs the same at any size.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "cache/entry.hpp"
#include "cache/lmdb.hpp"

namespace kiln::cache {

struct Totals {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  uint64_t clock = 0;  ///< How many entries were ever added.
};

/// What one user's entries come to. Each counts in full, even if others need the same blobs.
struct Usage {
  uint64_t entries = 0;
  uint64_t bytes = 0;
  uint64_t pinned_entries = 0;
  uint64_t pinned_bytes = 0;
};

/// Any thread may read while one has a Change.
class Index {
 public:
  Index(const std::string& path, uint64_t max_entries, bool synced);

  [[nodiscard]] std::vector<Entry> find(const Digest& key) const;
  [[nodiscard]] bool has_blob(const Digest& digest) const;
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Usage usage(uid_t owner) const;
  /// Of one owner, or of all.
  [[nodiscard]] std::vector<Use> last_uses(std::optional<uid_t> owner) const;
  [[nodiscard]] bool is_damaged() const { return database_.is_damaged(); }
  /// Takes the pages that have been read out of this process's resident set.
  void release_memory() const;

  /// All of it happens, at commit(), or none.
  class Change {
   public:
    explicit Change(Index& index);

    [[nodiscard]] const Totals& totals() const { return totals_; }
    [[nodiscard]] std::vector<Entry> find(const Digest& key) const;
    [[nodiscard]] std::optional<Entry> get(const EntryId& id) const;
    [[nodiscard]] Usage usage(uid_t owner) const { return index_.usage(transaction_, owner); }
    [[nodiscard]] std::vector<uid_t> owners() const;
    [[nodiscard]] std::vector<EntryId> pinned_by(uid_t owner) const;
    /// The next to evict, other than `spared` or a pinned one: of one owner's, or else of all.
    std::optional<Entry> least_worthy(const EntryId& spared, std::optional<uid_t> owner);

    /// `sizes` has the disk size of each of its blobs.
    void add(const Entry& entry, const std::unordered_map<Digest, uint64_t>& sizes);
    void remove(const Entry& entry);
    /// For an entry whose blobs are as they were.
    void replace(const Entry& before, const Entry& after);

    /// Drops the entries that cannot be read, and makes the other tables agree with the rest. Says
    /// how many rows were wrong. `size_of` gives the disk size of a blob that has lost its row.
    size_t reconcile(const std::function<uint64_t(const Digest&)>& size_of);

    /// The blobs that this change has left unneeded, since this was last asked.
    std::vector<Digest> take_freed();
    void commit();

   private:
    size_t erase_unless(
        lmdb::Table table,
        const std::function<bool(std::string_view key, std::string_view value)>& is_right);
    size_t mend(lmdb::Table table, std::string_view key, std::string_view value);
    void count(const Entry& entry, int sign);
    void put_rows(const Entry& entry);
    void erase_rows(const Entry& entry);

    Index& index_;
    lmdb::Transaction transaction_;
    Totals totals_;
    std::vector<Digest> freed_;
  };

 private:
  [[nodiscard]] std::vector<Entry> find(const lmdb::Transaction& transaction,
                                        const Digest& key) const;
  [[nodiscard]] Totals totals(const lmdb::Transaction& transaction) const;
  [[nodiscard]] Usage usage(const lmdb::Transaction& transaction, uid_t owner) const;

  lmdb::Database database_;
  lmdb::Table entries_;
  lmdb::Table order_;
  lmdb::Table holdings_;
  lmdb::Table owners_;
  lmdb::Table blobs_;
  lmdb::Table meta_;
};

}  // namespace kiln::cache
