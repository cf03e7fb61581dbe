#include "daemon/core/async_store.hpp"

#include <malloc.h>
#include <unistd.h>

#include "base/memory.hpp"
#include "daemon/log.hpp"
#include "schema/codec.hpp"
#include "schema/outputs.hpp"

namespace kiln::daemon {
namespace {

/// What `read` returns; or an empty value if the index is unreadable, as when it is damaged and the
/// disk is too full to rebuild it.
template <class Read>
auto unless_unreadable(const Read& read) -> decltype(read()) try {
  return read();
} catch (const std::runtime_error& error) {
  log(Level::error, error.what());
  return {};
}

}  // namespace

AsyncStore::AsyncStore(cache::Store& store, StatsRecorder& stats, BackgroundThreads& threads,
                       const Settings& settings, const Policy& policy)
    : store_(store),
      stats_(stats),
      threads_(threads),
      settings_(settings),
      policy_(policy),
      memory_(settings.memory_cache) {}

void AsyncStore::reconfigure() {
  memory_ = cache::MemoryCache(settings_.memory_cache);
  trim([] {});
}

void AsyncStore::set_caps(std::string record) {
  threads_.post(WorkQueue::writing, [this, caps = policy_.caps, record = std::move(record)] {
    store_.set_caps(caps);
    if (store_.recorded_caps() != record) store_.record_caps(record);
  });
}

std::vector<cache::Entry> AsyncStore::find(const Digest& key, uid_t user) {
  if (const uint64_t now = store_.version(); std::exchange(found_version_, now) != now)
    found_.clear();
  std::vector<cache::Entry> entries =
      found_.contains(key) ? found_[key] : unless_unreadable([&] { return store_.find(key, 0); });
  if (!entries.empty() && found_.size() < 1024) found_.try_emplace(key, entries);
  // A stored failure may be due to one user's full disk, so others in the scope are not served it.
  std::erase_if(entries, [&](const auto& entry) {
    return entry.expires != 0 && (entry.owner != user || entry.expires <= cache::now());
  });
  return entries;
}

void AsyncStore::load(uid_t user, const cache::Entry& entry, cache::LargeOutput large,
                      LoadHandler loaded) {
  const auto loading = loads_.try_emplace({entry.id, large}).first;
  loading->second.push_back(std::move(loaded));
  if (loading->second.size() > 1) return;
  auto then = [this, loading](const cache::ActionResult& result) {
    for (const auto node = loads_.extract(loading); const auto& each : node.mapped()) each(result);
  };
  auto result = std::make_shared<cache::ActionResult>(memory_.find(entry));
  auto after_reading = [this, user, entry, result, then] {
    if (result->is_complete()) {
      memory_.keep(entry, *result);
      return then(*result);
    }
    // Nothing is removed if the entry was only evicted meanwhile.
    auto remove = [this, id = entry.id] { return store_.remove_if_damaged(id); };
    threads_.compute(WorkQueue::writing, remove, [this, user, id = entry.id, then](bool removed) {
      if (removed) log(Level::warning, "removed a damaged entry of ", id.key.hex());
      stats_.count(user, "damaged", removed ? 1 : 0);
      then({});
    });
  };
  const uint64_t max_small = std::max(settings_.memory_cache, schema::always_sealed_bytes);
  auto read = [this, entry, result, large, max_small] {
    read_missing_parts(*result, entry, store_.blobs(), large, max_small);
  };
  // Large results take a while to verify, so a small one must not wait behind them.
  const bool is_large = entry.bytes > schema::always_sealed_bytes;
  threads_.run(is_large ? WorkQueue::reading_much : WorkQueue::reading, read,
               std::move(after_reading));
}

bool AsyncStore::has_repeated(const Build& build) {
  constexpr size_t max_failures = 4096;
  if (failures_.size() >= max_failures) failures_.clear();
  const auto failure = schema::hash_cast<Digest>(build.outcome.failure);
  const auto [seen, is_new] = failures_.try_emplace({build.user, build.id()});
  return std::exchange(seen->second, failure) == failure && !is_new;
}

void AsyncStore::publish(const std::shared_ptr<const Build>& build, std::function<void()> then) {
  constexpr size_t max_writes_per_user = 256;
  stats_.note_request(*build);
  const bool keeps_failures = settings_.failure_lifetime != Duration::zero();
  if (build->outcome.reuse != schema::Reuse::cacheable) return then();
  if (build->failed && !(keeps_failures && (build->outcome.is_certain || has_repeated(*build))))
    return then();
  std::deque<Write>& writes = writes_[build->user];
  if (writes.size() >= max_writes_per_user) {
    note_unstored(*build);
    return then();
  }
  writes.push_back({build, std::move(then)});
  if (writes.size() == 1) write_next(build->user);
}

void AsyncStore::write_next(uid_t user) {
  flush();  // Eviction must know what has just been used.
  auto write = [this, build = writes_[user].front().build, lifetime = settings_.failure_lifetime] {
    const cache::Time time = cache::now();
    cache::NewEntry draft{.key = build->key,
                          .trace = *build->result.trace,
                          .report = *build->result.report,
                          .recipe = build->description.recipe,
                          .outputs = {},
                          .milliseconds = build->outcome.milliseconds,
                          .expires = build->failed ? time + lifetime.count() : 0,
                          .redirect = build->redirect,
                          .owner = build->user,
                          .origin = build->origin,
                          .evict_last = build->is_imported,
                          .foreign = build->is_foreign};
    std::vector<Mapping> outputs;
    std::deque<cache::LargeBlob> large_outputs;
    for (const auto& file : build->result.outputs) {
      // A borrowed file is never mapped, since its owner could shorten it.
      if (!is_sealed(*file) || file->size() > cache::Blobs::max_compressed_bytes) {
        draft.outputs.emplace_back(large_outputs.emplace_back(*file));
      } else {
        draft.outputs.emplace_back(outputs.emplace_back(Mapping::of_frozen(*file)).bytes());
      }
    }
    return std::optional<size_t>(store_.publish(draft, time));
  };
  threads_.compute(WorkQueue::writing, write, [this, user](std::optional<size_t> evicted) {
    std::deque<Write>& writes = writes_[user];
    const Write done = std::move(writes.front());
    evicted ? stats_.count(user, "evictions", *evicted) : note_unstored(*done.build);
    writes.pop_front();
    if (!writes.empty()) write_next(user);
    done.then();
  });
}

void AsyncStore::note_unstored(const Build& build) {
  stats_.count(build.user, "unstored");
  stats_.note_removals({{build.id(), cache::now(), "left unstored for want of room"}});
}

void AsyncStore::report_damage() {
  for (const cache::Damage& damage : store_.directory().damage().take_new()) {
    log(Level::warning, "in the store ", store_.directory().path(), ", ", damage.description,
        damage.lost_entries == 0 ? "" : concat(". Entries lost: ", damage.lost_entries));
    stats_.count(geteuid(), "repairs");
    stats_.count(geteuid(), "lost", damage.lost_entries);
  }
}

void AsyncStore::flush() {
  report_damage();
  stats_.note_removals(store_.take_removals());
  if (uses_.empty()) return;
  std::vector<cache::Use> uses;
  for (const auto& [id, time] : std::exchange(uses_, {})) uses.push_back({id, time});
  threads_.post(WorkQueue::writing, [this, uses = std::move(uses)] { store_.record_uses(uses); });
}

void AsyncStore::start_maintenance() {
  if (!std::exchange(is_sweeping_, true)) trim([this] { sweep(0); });
}

void AsyncStore::trim(std::function<void()> then) {
  auto evict = [this] { return store_.trim(); };
  threads_.compute(WorkQueue::writing, evict, [this, then = std::move(then)](size_t evicted) {
    stats_.count(geteuid(), "evictions", evicted);
    evicted != 0 && !is_stopping_ ? trim(then) : then();
  });
}

void AsyncStore::sweep(unsigned shard) {
  if (is_stopping_) return;
  if (shard == cache::Blobs::shards) {
    auto check = [this] { store_.check_records(); };
    return threads_.run(WorkQueue::writing, check, [this] {
      is_sweeping_ = false;
      release_memory();
    });
  }
  auto remove_orphans = [this, shard] { return store_.sweep(shard); };
  threads_.compute(WorkQueue::writing, remove_orphans, [this, shard](size_t removed) {
    stats_.count(geteuid(), "orphans", removed);
    sweep(shard + 1);
  });
}

void AsyncStore::release_memory() const {
  threads_.post(WorkQueue::writing, [this] {
    store_.release_memory();
    stats_.ledger().release_memory();
    malloc_trim(0);
  });
}

cache::Counters AsyncStore::gauges() const {
  const auto totals = unless_unreadable([&] { return store_.totals(); });
  return {{"entries", totals.entries},
          {"bytes", totals.bytes},
          {"max_entries", settings_.max_entries},
          {"max_bytes", settings_.max_size},
          {"memory_bytes", memory_.bytes()},
          {"free_bytes", store_.directory().free_bytes()},
          {"tidying", is_sweeping_ ? 1 : 0}};
}

cache::Counters AsyncStore::gauges(uid_t user) const {
  const auto usage = unless_unreadable([&] { return store_.usage(user); });
  return {{"entries", usage.entries},
          {"bytes", usage.bytes},
          {"max_entries", policy_.caps.owner_entries},
          {"max_bytes", policy_.caps.owner_bytes}};
}

}  // namespace kiln::daemon
