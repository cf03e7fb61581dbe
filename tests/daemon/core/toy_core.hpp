// A daemon's core with no sockets or threads, for an action that reverses a word.
#pragma once

#include <deque>

#include "base/memory.hpp"
#include "daemon/core/action_cache.hpp"
#include "daemon/log.hpp"
#include "schema/outputs.hpp"
#include "schema/trace_generated.h"

namespace kiln::daemon {

using Words = std::vector<std::string>;

inline schema::RecipeT recipe_for(const std::string& word) {
  schema::RecipeT recipe;
  recipe.action = std::make_unique<schema::ActionT>();
  recipe.action->kind = "reverse";
  recipe.action->fields.emplace_back(std::make_unique<schema::KeyFieldT>())->values = {word};
  return recipe;
}

inline Build build_of(const std::string& word) {
  schema::ReportT report;
  std::vector<Fd> files;
  add_output(report, files, "reversed", std::string(word.rbegin(), word.rend()));
  seal(files.front());
  schema::TraceT trace;
  trace.search_path = std::make_unique<schema::Hash>();
  schema::OutcomeT outcome;
  outcome.report = schema::encode(report);
  outcome.trace = schema::encode(trace);
  Build build = Build::check(std::move(outcome), std::move(files));
  build.description = Description::of(recipe_for(word));
  return build;
}

/// The core of a daemon with a store of its own, on one thread, and one client of it.
class Core final : private BackgroundThreads, public Requester {
 public:
  explicit Core(const std::string& store) : store_(store, policy_.caps, false) {
    set_log_level("off");
  }
  Core(const std::string& store, Tier& tier, Executor& executor) : Core(store) {
    cache.add_tier(tier, slots_, schema::BuildStage::farm);
    cache.add_executor(executor, slots_);
  }

  void ask(uint32_t id, const std::string& word, uid_t user = 1) {
    schema::ActionRequestT request;
    request.request_id = id;
    request.action = std::move(recipe_for(word).action);
    const std::string bytes = schema::encode(request);
    cache.ask(*this, schema::view<schema::ActionRequest>(bytes, "request"),
              cache::Scope::of_user(user));
    cache.advance();
  }
  void share(uint32_t id, const std::string& word) {
    auto job = std::make_shared<schema::PackedJob>(schema::PackedJob{word, make_sealed_file("")});
    cache.share(*this, id, Description::of(recipe_for(word)), job);
  }
  void publish(uint32_t id, const std::string& word) {
    const auto build = std::make_shared<Build>(build_of(word));
    build->key = build->description.key_in(cache::Scope::of_user(1));
    cache.publish(*this, id, build);
  }

  /// What the client has been told since it last asked, with no background work done meanwhile.
  Words events_so_far() { return std::exchange(events_, {}); }
  /// The same, once all background work is done.
  Words events() {
    for (; !work_.empty(); work_.pop_front()) work_.front()();
    return events_so_far();
  }
  [[nodiscard]] uint64_t entries() const { return store_.totals().entries; }
  [[nodiscard]] uint64_t count(const std::string& counter) const {
    return stats_.totals()[counter];
  }

 private:
  void run(WorkQueue, std::function<void()> work, std::function<void()> then) override {
    work_.insert(work_.end(), {std::move(work), std::move(then)});
  }
  [[nodiscard]] Submitter submitter() const override { return {}; }
  [[nodiscard]] const std::string& tag() const override { return settings_.tag; }
  void offer(uint32_t id, const Offer& offer) override {
    const Mapping output = Mapping::of_sealed(*offer.result.outputs.at(0));
    events_.push_back(concat("offer ", id, ": ", output.bytes().substr(0, 4)));
  }
  void grant_lease(uint32_t id, bool) override { events_.push_back(concat("lease ", id)); }
  void confirm_published(uint32_t id) override { events_.push_back(concat("published ", id)); }
  void report_cancelled(uint32_t id) override { events_.push_back(concat("cancelled ", id)); }

  Settings settings_;
  Policy policy_{settings_, false};
  std::deque<std::function<void()>> work_;
  Words events_;
  cache::Store store_;
  cache::Ledger ledger_{store_.directory()};
  StatsRecorder stats_{ledger_, store_, *this};
  AsyncStore async_store_{store_, stats_, *this, settings_, policy_};
  Scheduler slots_{{4, UINT64_MAX}};

 public:
  ActionCache cache{async_store_, stats_, *this, policy_, slots_};
};

}  // namespace kiln::daemon
