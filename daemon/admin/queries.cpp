// The queries that change nothing. Nobody is shown another user's misses or entries.

#include <algorithm>

#include "base/error.hpp"
#include "daemon/admin/near_misses.hpp"
#include "daemon/admin/streaming_request.hpp"
#include "schema/compile_action.hpp"

namespace kiln::daemon {
namespace {

using schema::hash_cast;
using schema::Topic;

std::string name_in(const schema::QueryT& query) {
  return query.names.empty() ? "" : query.names.front();
}

/// Sends the user's misses, then every known request that `kiln why` might compare them with, and
/// then the near misses.
class ListMisses final : public StreamingRequest {
 public:
  ListMisses(DaemonParts& all, uid_t asker, schema::QueryT query)
      : StreamingRequest(all, asker, WorkQueue::writing), query_(std::move(query)) {}

 private:
  void work() override {
    if (queue == WorkQueue::building) return send_near_misses();
    constexpr size_t misses_at_once = 500;
    const cache::Ledger& ledger = parts.stats.ledger();
    schema::QueryResultT result;
    if (is_first_step) builds_ = ledger.read_builds(user, name_in(query_), query_.count);
    if (builds_.empty() || described_ < builds_.size()) {
      for (; described_ < builds_.size() && result.misses.size() < misses_at_once; ++described_) {
        const cache::BuildRecord& build = builds_[described_];
        const cache::PreviousResult previous = ledger.previous_result_of(build);
        describe(build, previous, add_row(result.misses));
        if (previous.kind == schema::PreviousResult::none && build.cause.text.empty() &&
            build.uncached.empty())
          first_builds_.push_back({build.id, build.finished});
      }
    } else {
      for (cache::RequestRecord& request : ledger.read_requests(user, position_)) {
        schema::KnownRequestT& known = add_row(result.requests);
        known.id = request.id.name();
        known.key = hash_cast(request.id.key);
        known.time = request.seen;
        known.recipe = std::move(request.recipe);
        requests_.push_back({request.id, request.seen});
      }
    }
    // The rest needs no ledger, and should hold up no write.
    if (result.misses.empty() && result.requests.empty()) queue = WorkQueue::building;
    send_chunk(schema::encode(result));
  }

  void send_near_misses() {
    std::ranges::reverse(requests_);
    schema::QueryResultT result;
    for (schema::NearMissT& row : find_near_misses(parts.store, user, first_builds_, requests_))
      add_row(result.near_misses) = std::move(row);
    is_done = true;
    send_chunk(schema::encode(result));
  }

  static void describe(const cache::BuildRecord& build, const cache::PreviousResult& previous,
                       schema::MissT& miss) {
    miss.id = build.id.name();
    miss.time = build.finished;
    miss.key = hash_cast(build.id.key);
    miss.signature = build.label;
    miss.compiler = build.tool;
    miss.milliseconds = build.milliseconds;
    miss.result = build.result;
    miss.uncached = build.uncached;
    miss.failed = build.failed;
    miss.cause = build.cause.text;
    miss.cause_path = build.cause.path;
    miss.rejected = cache::EntryId{build.id.key, build.cause.trace}.name();
    miss.previous = previous.kind;
    miss.previous_detail = previous.detail;
    miss.previous_fits = previous.trace == build.id.trace;
    miss.previous_differs =
        !miss.previous_fits && previous.trace != Digest{} && build.id.trace != Digest{};
    miss.cause_kind = build.cause.kind;
    miss.reason = build.reason;
    miss.previous_time = previous.time;
  }

  schema::QueryT query_;
  std::vector<cache::BuildRecord> builds_;
  std::vector<cache::Use> first_builds_;  ///< The misses whose key had never been built.
  std::vector<cache::Use> requests_;
  size_t described_ = 0;
  uint64_t position_ = 0;
};

class ListEntries final : public StreamingRequest {
 public:
  // The first step is in the writing queue, so that it comes after the latest uses are written.
  ListEntries(DaemonParts& all, uid_t asker, schema::QueryT query)
      : StreamingRequest(all, asker, WorkQueue::writing), query_(std::move(query)) {}

 private:
  void work() override {
    if (std::exchange(queue, WorkQueue::building) == WorkQueue::writing) {
      list_ = parts.store.last_uses(user);
      counters["entries"] = list_.size();
      std::ranges::sort(list_, std::greater(), &cache::Use::time);
      return;
    }
    schema::QueryResultT result;
    if (query_.topic == Topic::entry) {
      add_row(result.entries) =
          describe(find_named(parts.store, list_, std::array{name_in(query_)}).front());
      visited_ = list_.size();
    }
    for (const size_t end = std::min(visited_ + 100, list_.size());
         visited_ < end && sent_ < query_.count; ++visited_) {
      const auto entry = parts.store.get(list_[visited_].id);
      if (!entry || entry->owner != user) continue;
      schema::EntryInfoT listed = describe(*entry);
      if (!cache::matches_name(name_in(query_), entry->id, listed.signature)) continue;
      add_row(result.entries) = std::move(listed);
      ++sent_;
    }
    is_done = visited_ == list_.size() || sent_ == query_.count;
    send_chunk(schema::encode(result));
    send_progress(visited_, list_.size());
  }

  [[nodiscard]] schema::EntryInfoT describe(const cache::Entry& entry) const {
    const cache::Blobs& blobs = parts.store.blobs();
    schema::EntryInfoT listed;
    listed.id = entry.id.name();
    listed.bytes = entry.bytes;
    listed.milliseconds = entry.milliseconds;
    listed.used = entry.used;
    listed.expires = entry.expires;
    listed.pinned = entry.pinned;
    listed.redirect = entry.redirect;
    const auto bytes = blobs.read(entry.recipe);
    listed.damaged = !bytes;
    if (!bytes) return listed;
    auto recipe = schema::decode<schema::Recipe>(*bytes, "recipe");
    schema::add_action(recipe);
    listed.signature = short_text(recipe.action->label);
    listed.compiler = short_text(recipe.action->tool);
    listed.shared = recipe.paths.empty() && (recipe.request || !recipe.attestation.empty());
    listed.outdated = recipe.action->generation < schema::generation;
    if (query_.topic != Topic::entry) return listed;
    listed.damaged = !parts.store.is_sound(entry);
    listed.recipe = *bytes;
    listed.report = blobs.read(entry.report).value_or("");
    listed.trace = blobs.read(entry.id.trace).value_or("");
    return listed;
  }

  schema::QueryT query_;
  std::vector<cache::Use> list_;
  size_t visited_ = 0;
  uint64_t sent_ = 0;
};

/// Answers with the running builds or the settings, which only the daemon's thread may read.
class Snapshot final : public StreamingRequest {
 public:
  Snapshot(DaemonParts& all, uid_t asker, Topic topic)
      : StreamingRequest(all, asker, WorkQueue::reading) {
    schema::QueryResultT result;
    if (topic == Topic::activity) {
      for (schema::ActivityT& activity : parts.action_cache.activities(user))
        add_row(result.activities) = std::move(activity);
    } else {
      for (const SettingDefinition& definition : setting_definitions()) {
        if (definition.audience == Audience::client) continue;
        schema::SettingValueT& setting = add_row(result.settings);
        setting.name = definition.name;
        setting.value = definition.codec.show(parts.settings);
        setting.source = parts.settings.source_of(definition.name);
      }
    }
    send_chunk(schema::encode(result));
  }

 private:
  void work() override { is_done = true; }
};

class WorkerCount final : public StreamingRequest {
 public:
  WorkerCount(DaemonParts& all, uid_t asker)
      : StreamingRequest(all, asker, WorkQueue::building), farm_(all.executors.farm()) {}

 private:
  void work() override {
    if (!farm_) fail("the daemon has no farm");
    counters = farm_->count_workers();
    is_done = true;
  }

  std::shared_ptr<farm::FarmClient> farm_;
};

}  // namespace

StreamingPtr answer_query(DaemonParts& parts, uid_t user, schema::QueryT query) {
  constexpr size_t max_names = 10'000;
  if (query.names.size() > max_names) fail("too many names in a query: the limit is ", max_names);
  for (std::string& name : query.names) name = short_text(name);
  switch (query.topic) {
    case Topic::misses: return std::make_shared<ListMisses>(parts, user, std::move(query));
    case Topic::entries:
    case Topic::entry: return std::make_shared<ListEntries>(parts, user, std::move(query));
    case Topic::removal:
    case Topic::garbage:
    case Topic::damage:
    case Topic::resize: return maintain_store(parts, user, std::move(query));
    case Topic::activity:
    case Topic::settings: return std::make_shared<Snapshot>(parts, user, query.topic);
    case Topic::pins: return list_pins(parts, user);
    case Topic::farm: return std::make_shared<WorkerCount>(parts, user);
  }
  schema::reject("query: its topic is unknown");
}

}  // namespace kiln::daemon
