// A new kind of action, a new executor and a new tier, each added from outside the core.

#include <deque>

#include <catch2/catch.hpp>

#include "base/memory.hpp"
#include "daemon/core/action_cache.hpp"
#include "daemon/log.hpp"
#include "schema/outputs.hpp"
#include "schema/trace_generated.h"
#include "tests/support/lab.hpp"

namespace kiln::daemon {
namespace {

using Words = std::vector<std::string>;

schema::RecipeT recipe_for(const std::string& word) {
  schema::RecipeT recipe;
  recipe.action = std::make_unique<schema::ActionT>();
  recipe.action->kind = "reverse";
  recipe.action->fields.emplace_back(std::make_unique<schema::KeyFieldT>())->values = {word};
  return recipe;
}

Build build_of(const std::string& word) {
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

/// Reverses a job's bytes when the test says so, and declines an empty job.
struct ToyExecutor final : Executor {
  [[nodiscard]] Traits traits() const override {
    return {schema::BuildStage::sandbox, "reversed", "unreversed"};
  }
  [[nodiscard]] bool accepts(const Task& task) const override {
    return task.kind == "reverse" && task.job;
  }
  Execution start(const Task& task, AttemptHandler done) override {
    started.emplace_back([word = task.job->encoded, done = std::move(done)] {
      done(word.empty() ? Attempt{.reason = schema::Reason::unreadable_input}
                        : Attempt{build_of(word)});
    });
    return std::make_shared<int>();
  }

  std::vector<std::function<void()>> started;
};

/// Keeps builds in a map.
struct ToyTier final : Tier {
  [[nodiscard]] bool accepts(const Task& task) const override { return !task.job; }
  Execution fetch(const Task& task, AttemptHandler done) override {
    const bool has_it = builds.contains(task.key) && task.rejected_traces.empty();
    done(has_it ? Attempt{*builds.at(task.key)} : Attempt{});
    return nullptr;
  }

  std::map<Digest, std::shared_ptr<const Build>> builds;
};

/// The core of a daemon with a store of its own, on one thread, and one client of it.
class Core final : private BackgroundThreads, public Requester {
 public:
  Core(const std::string& store, Tier& tier, Executor& executor)
      : store_(store, policy_.caps, false) {
    set_log_level("off");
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

  /// What the client has been told since this was last called.
  Words events() {
    for (; !work_.empty(); work_.pop_front()) work_.front()();
    return std::exchange(events_, {});
  }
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
    events_.push_back(
        concat("offer ", id, ": ", Mapping::of_frozen(*offer.result.outputs.at(0)).bytes()));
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

struct Toys {
  test::Lab lab;
  ToyTier tier;
  ToyExecutor executor;
  Core core{"store", tier, executor};
};

TEST_CASE_METHOD(Toys, "a new executor builds a shared job once for two users") {
  core.ask(1, "kiln", 1);
  core.ask(2, "kiln", 2);
  REQUIRE(core.events() == Words{"lease 1", "lease 2"});
  core.share(1, "kiln");
  core.share(2, "kiln");
  CHECK(core.events().empty());
  REQUIRE(executor.started.size() == 1);
  executor.started.front()();
  REQUIRE(core.events() == Words{"offer 2: nlik", "offer 1: nlik"});
  for (const uint32_t id : {1, 2}) core.cache.accept(core, id);
  CHECK(core.events() == Words{"published 1", "published 2"});
  CHECK(std::tuple(core.count("compiles"), core.count("reversed"), core.count("joined")) ==
        std::tuple(1U, 1U, 1U));
  CHECK(core.cache.is_idle());
}

TEST_CASE_METHOD(Toys, "a job that every executor declines goes back to its caller") {
  core.ask(1, "");
  core.share(1, "");
  REQUIRE(core.events() == Words{"lease 1"});
  executor.started.at(0)();
  CHECK(core.events() == Words{"lease 1"});
  CHECK(core.count("unreversed.has an input that cannot be read") == 1);
}

TEST_CASE_METHOD(Toys, "a new tier serves a daemon with an empty store") {
  const auto build = std::make_shared<Build>(build_of("kiln"));
  tier.builds[build->description.key_in(cache::Scope::of_user(1))] = build;

  Core other("other store", tier, executor);
  other.ask(1, "kiln");
  other.ask(2, "more");
  REQUIRE(other.events() == Words{"lease 2", "offer 1: nlik"});
  other.cache.accept(other, 1);
  tier.builds.clear();
  other.ask(3, "kiln");
  CHECK(other.events() == Words{"offer 3: nlik"});
  CHECK(std::tuple(other.count("fetched"), other.count("hits"), other.count("compiles")) ==
        std::tuple(1U, 1U, 0U));
}

}  // namespace
}  // namespace kiln::daemon
