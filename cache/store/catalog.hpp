// A store's entries and pins, kept twice: in the journal, and in the index.
//
// When an operation meets damage in one, that one is rebuilt from the other and the operation is
// retried. Only what is damaged in both is lost. Each recovery is added to the damage log.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "cache/store/blobs.hpp"
#include "cache/store/index.hpp"
#include "cache/store/store_directory.hpp"

namespace kiln::cache {

/// Thread-safe. A read never waits for a write, only for a recovery.
class Catalog {
 public:
  /// Also migrates a store of format 1.
  Catalog(const StoreDirectory& directory, const Blobs& blobs, bool synced);
  ~Catalog();

  /// Calls a const member of the index. If that meets damage, recovers and calls it again.
  auto read(auto member, const auto&... arguments) {
    std::shared_lock lock(index_mutex_);
    try {
      return (std::as_const(index()).*member)(arguments...);
    } catch (const sqlite::Damaged&) {
      const uint64_t recoveries = recoveries_;
      lock.unlock();
      const std::lock_guard write_lock(write_mutex_);
      if (recoveries_ == recoveries) recover(true);  // Unless another thread just has.
    }
    lock.lock();
    return (std::as_const(index()).*member)(arguments...);
  }

  /// Commits `edit`'s change, unless it throws. `edit` may run twice, and must not use the catalog.
  void write(const std::function<void(Index::Change&)>& edit);

  /// Rises after each change to the index.
  [[nodiscard]] uint64_t version() const { return version_; }
  /// Reads both files whole, and recovers from any damage, however lately that has failed. Returns
  /// whether both were sound.
  bool check();
  void release_memory();

 private:
  /// Throws sqlite::Damaged while there is no index, because rebuilding it failed.
  [[nodiscard]] Index& index() const;
  void try_to_write(const std::function<void(Index::Change&)>& edit);
  void rewrite_journal();
  void restore_journal();
  void recover(bool index_is_damaged);
  /// Creates the journal, with the entries of a format 1 index if there is one.
  void migrate();
  /// Logs lost entries: the `expected` count less those found, or else `estimate`.
  void note_loss(std::string_view what, std::optional<uint64_t> expected, const Contents& found,
                 uint64_t estimate) const;
  /// Drops the entries that lack a blob.
  void drop_incomplete(Contents& contents) const;
  void rebuild_index(const Contents& contents, const JournalEnd& end);

  const StoreDirectory& directory_;
  const Blobs& blobs_;
  const bool synced_;
  std::mutex write_mutex_;
  std::shared_mutex index_mutex_;  ///< Replacing the index takes this and `write_mutex_`.
  Journal journal_;
  std::unique_ptr<Index> index_;
  uint64_t recoveries_ = 0;
  std::atomic<uint64_t> version_ = 0;
  std::chrono::steady_clock::time_point next_recovery_;  ///< The earliest retry after a failure.
};

}  // namespace kiln::cache
