#include "cache/ledger/ledger.hpp"

#include <set>

#include "base/error.hpp"

namespace kiln::cache {
namespace {

using sqlite::Statement;

void keep_latest(const sqlite::Database& database, std::string_view table, uint64_t count) {
  Statement(database,
            concat("DELETE FROM ", table, " WHERE id <= (SELECT max(id) FROM ", table, ") - ?"))
      .run(count);
}

void write_events(const sqlite::Database& database, const Events& events, uint64_t max_builds) {
  Statement add_build(
      database,
      "INSERT INTO builds (finished, uid, key, trace, signature, compiler, cause, cause_path, "
      "rival, result, milliseconds, peak_memory, uncached, failed, redirect, cacheable, "
      "cause_kind, reason) "
      "VALUES (?, ?, ?, ?, ?, ?, coalesce(nullif(?, ''), 'new'), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
  for (const BuildRecord& build : events.builds) {
    const uint64_t kind = build.cause.kind ? static_cast<uint64_t>(*build.cause.kind) + 1 : 0;
    add_build.run(build.finished, build.user, build.id.key, build.id.trace, build.label, build.tool,
                  build.cause.text, build.cause.path, build.cause.trace, build.result,
                  build.milliseconds, build.peak_memory, build.uncached, build.failed,
                  build.redirect, build.cacheable, kind, static_cast<uint64_t>(build.reason));
  }
  keep_latest(database, "builds", max_builds);

  Statement add_request(
      database,
      "INSERT OR IGNORE INTO requests (uid, key, trace, seen, recipe) VALUES (?, ?, ?, ?, ?)");
  std::set<uid_t> users;
  for (const auto& [seen, user, id, recipe] : events.requests) {
    add_request.run(user, id.key, id.trace, seen, sqlite::Blob{recipe});
    users.insert(user);
  }
  Statement trim_requests(database,
                          "DELETE FROM requests WHERE uid = ?1 AND id <= (SELECT id FROM requests "
                          "WHERE uid = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)");
  for (const uid_t user : users) trim_requests.run(user, max_builds / 10);

  Statement add_removal(database,
                        "INSERT INTO removals (time, key, trace, fate) VALUES (?, ?, ?, ?)");
  for (const auto& [id, time, cause] : events.removals)
    add_removal.run(time, id.key, id.trace, cause);
  keep_latest(database, "removals", max_builds);
}

}  // namespace

Ledger::Ledger(const StoreDirectory& directory, uint64_t max_builds)
    : directory_(directory), file_(directory), max_builds_(max_builds) {
  with_repair([&] {
    counters_at_start_.clear();
    Statement query(database(), "SELECT uid, name, value FROM counters");
    std::string name;
    for (uint64_t user = 0, value = 0; query.next_row(user, name, value);)
      counters_at_start_[user][name] = value;
  });
}

void Ledger::with_repair(const std::function<void()>& work) try {
  work();
} catch (const sqlite::Damaged&) {
  file_.repair();
  work();
}

void Ledger::transact(const std::function<void()>& work) {
  directory_.require_in_place();
  with_repair([&] {
    sqlite::Transaction transaction(database());
    work();
    transaction.commit();
  });
}

void Ledger::write(const Events& events, const CountersByUser& counters) {
  transact([&] {
    write_events(database(), events, max_builds_);
    Statement set(database(),
                  "INSERT OR REPLACE INTO counters (uid, name, value) VALUES (?, ?, ?)");
    for (const auto& [user, values] : counters) {
      for (const auto& [name, value] : values) set.run(user, name, value);
    }
  });
}

std::vector<BuildRecord> Ledger::read_builds(uid_t user, std::string_view name,
                                             uint64_t count) const {
  Statement query(database(),
                  "SELECT finished, key, trace, signature, compiler, nullif(cause, 'new'), "
                  "cause_path, rival, result, milliseconds, uncached, failed, cause_kind, reason "
                  "FROM builds WHERE uid = ? AND NOT redirect ORDER BY id DESC");
  query.set(user);
  std::vector<BuildRecord> builds;
  BuildRecord build{.user = user};
  uint64_t kind = 0;
  uint64_t reason = 0;
  while (builds.size() < count &&
         query.next_row(build.finished, build.id.key, build.id.trace, build.label, build.tool,
                        build.cause.text, build.cause.path, build.cause.trace, build.result,
                        build.milliseconds, build.uncached, build.failed, kind, reason)) {
    build.cause.kind =
        kind != 0 ? std::optional(static_cast<schema::MissCause>(kind - 1)) : std::nullopt;
    build.reason = static_cast<schema::Reason>(reason);
    if (matches_name(name, build.id, build.label)) builds.push_back(build);
  }
  return builds;
}

PreviousResult Ledger::previous_result_of(const BuildRecord& build) const {
  Statement query(
      database(),
      "SELECT * FROM (SELECT time, trace, fate, 1 AS gone, 0, 0 FROM removals WHERE key = ?1 "
      "UNION ALL SELECT finished, trace, result, 0, cacheable, failed FROM builds WHERE key = ?1 "
      "AND uid = ?2) WHERE time < ?3 ORDER BY trace = ?4 DESC, time DESC, gone DESC LIMIT 1");
  query.set(build.id.key, build.user, build.finished, build.id.trace);
  PreviousResult previous;
  std::array<bool, 3> flags{};
  auto& [gone, cacheable, has_failed] = flags;
  if (query.next_row(previous.time, previous.trace, previous.detail, gone, cacheable, has_failed)) {
    using enum schema::PreviousResult;
    previous.kind = gone ? removed : !cacheable ? uncached : has_failed ? failed : lost;
  }
  return previous;
}

std::vector<RequestRecord> Ledger::read_requests(uid_t user, uint64_t& position) const {
  Statement query(database(),
                  "SELECT id, seen, key, trace, recipe FROM requests WHERE uid = ? AND id > ? "
                  "ORDER BY id LIMIT 100");
  query.set(user, position);
  std::vector<RequestRecord> requests;
  for (RequestRecord request{.user = user};
       query.next_row(position, request.seen, request.id.key, request.id.trace, request.recipe);)
    requests.push_back(request);
  return requests;
}

}  // namespace kiln::cache
