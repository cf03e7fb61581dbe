// The queries that remove or check entries, or resize the store.

#include "base/error.hpp"
#include "daemon/admin/streaming_request.hpp"

namespace kiln::daemon {
namespace {

using cache::Entry;
using cache::EntryId;

/// Visits entries, and then perhaps sweeps the blobs for orphans. Each step does only a little, so
/// that builds are stored in between.
class EntryScan : public StreamingRequest {
 public:
  EntryScan(DaemonParts& all, uid_t asker, schema::QueryT asked)
      : StreamingRequest(all, asker, WorkQueue::writing),
        query(std::move(asked)),
        store(all.store) {
    if (!Policy::is_administrator(user) || query.topic == schema::Topic::removal) owner = user;
  }

 protected:
  virtual void before_listing() {}
  /// May narrow or reorder `list`, before any of it is visited.
  virtual void begin() {}
  virtual void visit(const std::vector<Entry>& entries) = 0;
  /// Called once a step after the last visit, until it returns false.
  virtual bool after_entries() { return false; }
  [[nodiscard]] virtual bool sweeps() const { return false; }

  const schema::QueryT query;
  cache::Store& store;
  std::optional<uid_t> owner;
  std::vector<cache::Use> list;

 private:
  void work() final {
    if (is_first_step) {
      before_listing();
      list = store.last_uses(owner);
      bytes_before_ = store.totals().bytes;
      begin();
    }
    if (visited_ < list.size()) return visit_some();
    if (shard_ == 0 && after_entries()) return send_progress(visited_, list.size());
    if (!sweeps()) shard_ = cache::Blobs::shards;
    for (int count = 0; count < 8 && shard_ < cache::Blobs::shards; ++count)
      counters["orphans"] += store.sweep(shard_++);
    is_done = shard_ == cache::Blobs::shards;
    counters["freed_bytes"] = bytes_before_ - std::min(bytes_before_, store.totals().bytes);
  }

  void visit_some() {
    std::vector<Entry> entries;
    for (uint64_t room = 32 << 20; visited_ < list.size() && entries.size() < 256 && room != 0;) {
      auto entry = store.get(list[visited_++].id);
      if (!entry || entry->owner != owner.value_or(entry->owner)) continue;
      room -= std::min(room, entry->bytes);
      entries.push_back(*std::move(entry));
    }
    visit(entries);
    send_progress(visited_, list.size());
  }

  size_t visited_ = 0;
  unsigned shard_ = 0;
  uint64_t bytes_before_ = 0;
};

class RemoveEntries final : public EntryScan {
 public:
  using EntryScan::EntryScan;

 private:
  // All the names are checked before anything is removed.
  void begin() override {
    if (query.names.empty()) return;
    std::vector<cache::Use> named;
    for (const Entry& entry : find_named(store, list, query.names)) {
      named.push_back({entry.id, 0});
      // The shared entry goes too, or the next request would be served from it.
      if (entry.origin) named.push_back({{*entry.origin, entry.id.trace}, 0});
    }
    list = std::move(named);
  }

  void visit(const std::vector<Entry>& entries) override {
    std::vector<EntryId> ids;
    std::ranges::transform(entries, back_inserter(ids), &Entry::id);
    counters["removed"] += store.remove(ids, "removed by kiln rm");
  }
};

class CollectGarbage final : public EntryScan {
 public:
  using EntryScan::EntryScan;

 private:
  void visit(const std::vector<Entry>& entries) override {
    const cache::Time now = cache::now();
    std::vector<EntryId> ids;
    for (const Entry& entry : entries) {
      const bool is_stale =
          query.unused_for && now - std::min(now, entry.used) >= *query.unused_for;
      if ((is_stale && !entry.pinned) || (entry.expires != 0 && entry.expires <= now))
        ids.push_back(entry.id);
    }
    if (!ids.empty()) counters["removed"] += store.remove(ids, cache::removed_by_gc);
  }

  bool after_entries() override {
    if (!query.keep_bytes) return false;
    const size_t removed = store.shrink_to(*query.keep_bytes, owner);
    counters["removed"] += removed;
    const uint64_t left = owner ? store.usage(*owner).bytes : store.totals().bytes;
    counters["pinned_bytes"] = left > *query.keep_bytes ? left : 0;
    return removed != 0;
  }

  [[nodiscard]] bool sweeps() const override { return !owner; }
};

class VerifyStore final : public EntryScan {
 public:
  using EntryScan::EntryScan;

 private:
  void before_listing() override {
    if (owner) return;
    counters["index_faults"] = store.check_records() ? 0 : 1;
    cache::LedgerFile& ledger = parts.stats.ledger().file();
    counters["ledger_faults"] = ledger.is_sound() ? 0 : 1;
    if (query.repair && counters["ledger_faults"] != 0) ledger.repair();
  }

  void begin() override {
    std::ranges::sort(list, std::greater(), &cache::Use::time);
    list.resize(std::min<uint64_t>(list.size(), query.count));
  }

  void visit(const std::vector<Entry>& entries) override {
    counters["checked"] += entries.size();
    schema::QueryResultT result;
    for (const Entry& entry : entries) {
      if (query.repair ? !store.remove_if_damaged(entry.id) : store.is_sound(entry)) continue;
      ++counters["damaged"];
      if (entry.owner == user) add_row(result.entries).id = entry.id.name();
    }
    if (!result.entries.empty()) send_chunk(schema::encode(result));
  }

  /// Reports the damage that the store has logged. An administrator's repair then clears the log.
  bool after_entries() override {
    cache::DamageLog& log = store.directory().damage();
    schema::QueryResultT result;
    for (const cache::Damage& past : log.all())
      add_row(result.damage) = {{}, past.description, past.time, past.count, past.lost_entries};
    if (!result.damage.empty()) send_chunk(schema::encode(result));
    if (sweeps()) log.clear();
    return false;
  }

  [[nodiscard]] bool sweeps() const override { return query.repair && !owner; }

  void finish_step(const std::function<void()>& then) override {
    if (is_done && query.repair) {
      parts.stats.count(user, "damaged", counters["damaged"]);
      parts.stats.note_ledger_lost();
    }
    then();
  }
};

class ResizeStore final : public StreamingRequest {
 public:
  ResizeStore(DaemonParts& all, uid_t asker, const schema::QueryT& query)
      : StreamingRequest(all, asker, WorkQueue::writing) {
    try {
      parts.resize(query.max_size, query.max_entries);
    } catch (const std::runtime_error& error) {
      error_text = error.what();
    }
    record_ = parts.caps.encode();
    counters = {{"max_bytes", parts.settings.max_size},
                {"max_entries", parts.settings.max_entries}};
  }

 private:
  void work() override {
    cache::Store& store = parts.store;
    const size_t removed = store.trim();
    counters["removed"] += removed;
    send_progress(counters["removed"], counters["removed"] + store.totals().entries);
    is_done = removed == 0;
    if (!is_done) return;
    if (store.recorded_caps() != record_) store.record_caps(record_);
    counters["bytes"] = store.totals().bytes;
    counters["entries"] = store.totals().entries;
  }

  void finish_step(const std::function<void()>& then) override {
    if (is_done) parts.stats.count(user, "evictions", counters["removed"]);
    then();
  }

  std::string record_;
};

}  // namespace

StreamingPtr maintain_store(DaemonParts& parts, uid_t user, schema::QueryT query) {
  using enum schema::Topic;
  switch (query.topic) {
    case removal: return std::make_shared<RemoveEntries>(parts, user, std::move(query));
    case garbage: return std::make_shared<CollectGarbage>(parts, user, std::move(query));
    case damage: return std::make_shared<VerifyStore>(parts, user, std::move(query));
    default: return std::make_shared<ResizeStore>(parts, user, query);
  }
}

std::vector<Entry> find_named(const cache::Store& store, std::span<const cache::Use> own,
                              std::span<const std::string> names) {
  std::multimap<std::string, const EntryId*> by_name;
  for (const cache::Use& use : own) by_name.emplace(use.id.name(), &use.id);
  std::vector<Entry> entries;
  for (const std::string& name : names) {
    if (name.size() < 4 || name.find_first_not_of("0123456789abcdef") != std::string::npos)
      fail('"', name, "\" is not an id, which is at least four of the digits that kiln ls shows");
    const auto first = by_name.lower_bound(name);
    const auto count = std::distance(first, by_name.lower_bound(name + 'g'));
    if (count > 1) fail(count, " of your entries begin with ", name, ". Give more digits");
    auto entry = count == 1 ? store.get(*first->second) : std::nullopt;
    if (!entry) fail("you have no entry ", name);
    entries.push_back(*std::move(entry));
  }
  return entries;
}

}  // namespace kiln::daemon
