#include "cache/store/catalog.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cache/store/format1.hpp"

namespace kiln::cache {
namespace {

constexpr const char* index_rebuilt = "the index was damaged, and was rebuilt with nothing lost";
constexpr const char* journal_restored =
    "the journal of entries was damaged, and was written again with nothing lost";

struct LatestRecord {
  uint64_t sequence = 0;
  std::string value;
};
using Records = std::unordered_map<std::string, LatestRecord>;

/// Replaces the journal's records with the index's, except for those that are newer than the index.
/// Returns whether the whole index could be read.
bool merge_index(Index& index, Records& records) {
  const uint64_t sequence = index.journal_end().sequence;
  try {
    index.visit_records([&](std::string_view key, std::string_view value) {
      LatestRecord& latest = records[std::string(key)];
      if (latest.sequence <= sequence) latest = {UINT64_MAX, std::string(value)};
    });
  } catch (const sqlite::Damaged&) {
    return false;
  }
  std::erase_if(records, [&](const auto& record) { return record.second.sequence <= sequence; });
  return true;
}

std::optional<uint64_t> count_entries(const Index* index) try {
  return index != nullptr ? std::optional(index->totals().entries) : std::nullopt;
} catch (const sqlite::Damaged&) {
  return std::nullopt;
}

}  // namespace

Catalog::Catalog(const StoreDirectory& directory, const Blobs& blobs, bool synced)
    : directory_(directory), blobs_(blobs), synced_(synced), journal_(directory, synced) {
  try {
    index_ = std::make_unique<Index>(directory / index_name, synced);
  } catch (const sqlite::Damaged&) {
    directory.has_format1() || !journal_.exists() ? migrate() : recover(true);
  }
  // Besides damage, a crash between the two writes of a change makes the ends differ.
  if (!journal_.ends_at(index_->journal_end())) recover(false);
  directory.repair_format();  // A damaged format file may say format 1.
}

Catalog::~Catalog() {
  try {
    if (index_) index_->checkpoint(true);
  } catch (const sqlite::Damaged&) {
    index_.reset();  // The checkpoint stopped halfway, so the index is inconsistent.
    Index::remove(directory_ / index_name);
  } catch (const std::exception&) {
    return;  // The write-ahead log stays for the next start.
  }
}

Index& Catalog::index() const {
  if (!index_) throw sqlite::Damaged("the index is damaged, and could not be rebuilt yet");
  return *index_;
}

void Catalog::write(const std::function<void(Index::Change&)>& edit) {
  const std::lock_guard lock(write_mutex_);
  directory_.require_in_place();
  try {
    try_to_write(edit);
  } catch (const sqlite::Damaged&) {
    recover(true);
    try_to_write(edit);
  }
}

void Catalog::try_to_write(const std::function<void(Index::Change&)>& edit) {
  constexpr uint64_t slack_bytes = 256 << 10;
  const JournalEnd& end = index().journal_end();
  if (!journal_.ends_at(end)) restore_journal();
  try {
    if (end.bytes > 2 * end.rewritten_bytes + slack_bytes) rewrite_journal();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The disk is full, and this change may be the one that makes room.
  }
  index().checkpoint(false);

  Index::Change change(index());
  edit(change);
  if (change.records().empty()) return;
  const JournalEnd next = journal_.append(end, change.records());
  try {
    change.commit(next);
    ++version_;
  } catch (const std::runtime_error&) {
    journal_.truncate(end);
    throw;
  }
}

void Catalog::rewrite_journal() {
  const auto records = std::bind_front(&Index::visit_records, &index());
  index().set_journal_end(journal_.rewrite(index().journal_end().sequence, records));
}

void Catalog::restore_journal() {
  rewrite_journal();
  directory_.damage().add(journal_restored);
}

bool Catalog::check() {
  const std::lock_guard lock(write_mutex_);
  directory_.require_in_place();
  next_recovery_ = {};
  try {
    index().check();
    const Journal::Reading reading = journal_.read([](uint64_t, auto, auto) {});
    const bool agrees = reading.end.sequence == index().journal_end().sequence;
    if (agrees && reading.is_whole() && journal_.ends_at(reading.end)) return true;
    restore_journal();
  } catch (const sqlite::Damaged&) {
    recover(true);
  }
  return false;
}

void Catalog::release_memory() {
  const std::lock_guard lock(write_mutex_);
  if (!index_ || !directory_.is_in_place()) return;
  try {
    index_->checkpoint(true);
  } catch (const sqlite::Damaged&) {
    recover(true);
  }
  index_->release_memory();
}

void Catalog::recover(bool index_is_damaged) {
  const auto start = std::chrono::steady_clock::now();
  if (start < next_recovery_) fail("the index is damaged, and could not be rebuilt yet");
  directory_.require_in_place();
  try {
    Records records;
    const Journal::Reading reading = journal_.read([&](uint64_t sequence, auto key, auto value) {
      records[std::string(key)] = {sequence, std::string(value)};
    });
    const uint64_t index_sequence = index_ ? index_->journal_end().sequence : 0;
    // A crash may tear the last record. If the index never had that one, nothing is lost.
    const bool is_torn = !journal_.ends_at(reading.end);
    const bool journal_is_damaged = !reading.is_whole() ||
                                    reading.end.sequence < std::max<uint64_t>(index_sequence, 1) ||
                                    (is_torn && index_is_damaged);
    const bool is_whole = !journal_is_damaged || (index_ && merge_index(*index_, records));

    Contents contents;
    for (const auto& [key, latest] : std::exchange(records, {})) contents.add(key, latest.value);
    if (!is_whole) drop_incomplete(contents);  // The record of their eviction may be lost.
    const auto expected = count_entries(index_.get());
    JournalEnd end = reading.end;
    if (contents.reconcile_pins() || journal_is_damaged)
      end = contents.write_to(journal_, std::max(end.sequence, index_sequence));
    journal_.truncate(end);
    if (!is_whole) {
      note_loss("the index and the journal of entries were both damaged", expected, contents,
                std::max<uint64_t>(reading.missing_records, 1));
    } else if (journal_is_damaged) {
      directory_.damage().add(journal_restored);
    }
    rebuild_index(contents, end);
    if (is_whole && index_is_damaged) directory_.damage().add(index_rebuilt);
  } catch (const std::runtime_error&) {
    // While the disk is full, say, attempts must not take all of the daemon's time. The pause has a
    // limit, since an attempt's time includes any for which the process was stopped.
    const auto end = std::chrono::steady_clock::now();
    next_recovery_ = std::min(end + 10 * (end - start), end + std::chrono::minutes(1));
    throw;
  }
}

void Catalog::migrate() {
  const auto bytes = try_read_file(directory_ / index_name);
  if (!bytes && errno != ENOENT && errno != EISDIR) fail_errno("cannot read the index");
  Format1Index old = read_format1_index(bytes.value_or(""));
  const bool has_blobs = !names_in(directory_ / blobs_name).empty();
  if (old.entries.empty() && (journal_.exists() || (has_blobs && !directory_.has_format1())))
    return recover(true);  // The store is not of format 1 after all.

  Contents contents{std::move(old.entries), {}, old.clock, ""};
  for (Entry& entry : contents.entries) {
    for (const Digest& digest : entry.blobs())
      entry.sizes.push_back(blobs_.size_of(digest).value_or(Blobs::disk_size(1)));
  }
  if (old.is_damaged) drop_incomplete(contents);
  contents.reconcile_pins();
  const JournalEnd end = contents.write_to(journal_, 0);
  if (old.is_damaged && has_blobs)
    note_loss("the index of store format 1 was damaged", old.count, contents,
              contents.entries.empty() ? 1 : 0);
  directory_.write_format();  // From here on, an older daemon leaves the store alone.
  if (old.is_damaged && has_blobs) directory_.set_aside(index_name);
  rebuild_index(contents, end);
}

void Catalog::note_loss(std::string_view what, std::optional<uint64_t> expected,
                        const Contents& found, uint64_t estimate) const {
  directory_.damage().add(
      concat(what, ", and only the entries and pins that could still be read were kept",
             expected ? ""
                      : ". Nothing says how many there were, so more may be lost than is counted"),
      expected ? *expected - std::min<uint64_t>(*expected, found.entries.size()) : estimate);
}

void Catalog::drop_incomplete(Contents& contents) const {
  const auto is_missing = [&](const Digest& digest) { return !blobs_.size_of(digest); };
  std::erase_if(contents.entries,
                [&](const Entry& entry) { return std::ranges::any_of(entry.blobs(), is_missing); });
}

void Catalog::rebuild_index(const Contents& contents, const JournalEnd& end) {
  const std::lock_guard lock(index_mutex_);
  index_.reset();
  Index::build(directory_ / index_name, contents, end, synced_);
  index_ = std::make_unique<Index>(directory_ / index_name, synced_);
  ++recoveries_;
  ++version_;
}

}  // namespace kiln::cache
