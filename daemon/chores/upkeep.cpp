#include "daemon/chores/upkeep.hpp"

#include "base/error.hpp"

namespace kiln::daemon {
namespace {

using cache::Entry;
using cache::EntryId;

/// Goes through entries a few at a time, and then perhaps through the blobs for orphans, so that
/// builds are stored in between.
class Round : public Chore {
 public:
  Round(Services& all, uid_t asker, schema::QueryT asked)
      : Chore(all, asker, Lane::writing), query(std::move(asked)), store(all.store) {
    if (!Policy::is_administrator(user) || query.topic == schema::Topic::removal) owner = user;
  }

 protected:
  /// May take some off the list.
  virtual void begin() {}
  virtual void visit(const std::vector<Entry>& entries) = 0;
  /// Says whether orphans are to be swept.
  virtual bool end() = 0;

  const schema::QueryT query;
  cache::Store& store;
  std::optional<uid_t> owner;
  std::vector<cache::Use> list;

 private:
  void work() final {
    if (!std::exchange(has_begun_, true)) {
      list = store.last_uses(owner);
      bytes_before_ = store.totals().bytes;
      begin();
    }
    if (visited_ < list.size()) return visit_some();
    if (shard_ == 0 && !end()) shard_ = cache::Blobs::shards;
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
    send_headway(visited_, list.size());
  }

  bool has_begun_ = false;
  size_t visited_ = 0;
  unsigned shard_ = 0;
  uint64_t bytes_before_ = 0;
};

class Removing final : public Round {
 public:
  using Round::Round;

 private:
  // All the names are checked before anything goes.
  void begin() override {
    if (query.names.empty()) return;
    std::vector<cache::Use> named;
    for (const Entry& entry : find_named(store, list, query.names)) {
      named.push_back({entry.id, 0});
      if (entry.origin)
        named.push_back({{*entry.origin, entry.id.trace}, 0});  // Or it would serve.
    }
    list = std::move(named);
  }

  void visit(const std::vector<Entry>& entries) override {
    std::vector<EntryId> ids;
    std::ranges::transform(entries, back_inserter(ids), &Entry::id);
    counters["removed"] += store.remove(ids, "removed by kiln rm");
  }

  bool end() override { return false; }
};

class Collecting final : public Round {
 public:
  using Round::Round;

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
    if (!ids.empty()) counters["removed"] += store.remove(ids, cache::collected);
  }

  bool end() override {
    if (query.keep_bytes) counters["removed"] += store.shrink_to(*query.keep_bytes, owner);
    return !owner;
  }
};

class Verifying final : public Round {
 public:
  using Round::Round;

 private:
  void begin() override {
    if (!owner) check_databases();
    list.erase(list.begin(), list.end() - std::min<uint64_t>(list.size(), query.count));
  }

  void check_databases() {
    counters["index_faults"] = store.check_index(query.repair);
    list = store.last_uses(owner);
    cache::Ledger& ledger = services.accounts.ledger();
    counters["ledger_faults"] = ledger.is_sound() ? 0 : 1;
    if (query.repair && counters["ledger_faults"] != 0) ledger.start_afresh();
  }

  void visit(const std::vector<Entry>& entries) override {
    counters["checked"] += entries.size();
    schema::FindingsT findings;
    for (const Entry& entry : entries) {
      if (query.repair ? !store.remove_if_damaged(entry.id) : store.is_sound(entry)) continue;
      ++counters["damaged"];
      if (entry.owner == user)
        findings.entries.emplace_back(std::make_unique<schema::ListedT>())->id = entry.id.name();
    }
    if (!findings.entries.empty()) send_piece(schema::encode(findings));
  }

  bool end() override { return query.repair && !owner; }

  void settle(const std::function<void()>& then) override {
    if (is_done && query.repair) {
      services.accounts.count(user, "damaged", counters["damaged"]);
      services.accounts.note_ledger_lost();
    }
    then();
  }
};

}  // namespace

std::shared_ptr<Chore> remove_entries(Services& services, uid_t user, schema::QueryT query) {
  return std::make_shared<Removing>(services, user, std::move(query));
}

std::shared_ptr<Chore> collect_garbage(Services& services, uid_t user, schema::QueryT query) {
  return std::make_shared<Collecting>(services, user, std::move(query));
}

std::shared_ptr<Chore> verify_store(Services& services, uid_t user, schema::QueryT query) {
  return std::make_shared<Verifying>(services, user, std::move(query));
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
