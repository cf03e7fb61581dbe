// A new kind of action, a new executor and a new tier, each added from outside the core.

#include <catch2/catch.hpp>

#include "tests/daemon/core/toy_core.hpp"
#include "tests/support/lab.hpp"

namespace kiln::daemon {
namespace {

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
