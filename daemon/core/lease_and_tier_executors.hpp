// The executors that ActionCache puts in its chain by itself.
#pragma once

#include "daemon/core/requester.hpp"
#include "daemon/core/tier.hpp"

namespace kiln::daemon {

/// Has the requester build the result. That comes back through ActionCache::publish().
class LeaseExecutor final : public Executor {
  [[nodiscard]] Traits traits() const override { return {schema::BuildStage::caller}; }
  [[nodiscard]] bool accepts(const Task& task) const override { return !task.job; }
  Execution start(const Task& task, AttemptHandler /*done*/) override {
    task.requester->grant_lease(task.request_id, task.shares_slot);
    return nullptr;
  }
};

/// Lets a look-up in a tier take its turn in the chain like an execution.
class TierLookup final : public Executor {
 public:
  /// A null `tier` stands for each task's own.
  TierLookup(Tier* tier, schema::BuildStage stage) : tier_(tier), stage_(stage) {}

 private:
  [[nodiscard]] Tier* tier_of(const Task& task) const {
    return tier_ != nullptr ? tier_ : task.tier.get();
  }
  [[nodiscard]] Traits traits() const override { return {stage_}; }
  [[nodiscard]] bool accepts(const Task& task) const override {
    return tier_of(task) != nullptr && tier_of(task)->accepts(task);
  }
  Execution start(const Task& task, AttemptHandler done) override {
    return tier_of(task)->fetch(task, [done = std::move(done)](Attempt attempt) {
      if (attempt.build) attempt.build->provenance = Provenance::fetched;
      done(std::move(attempt));
    });
  }

  Tier* tier_;
  schema::BuildStage stage_;
};

/// Takes a lease in the task's own tier, or waits for the host that has it.
class TierLeasing final : public Executor {
 public:
  explicit TierLeasing(std::function<void(const Task&)> on_wait) : on_wait_(std::move(on_wait)) {}

 private:
  [[nodiscard]] Traits traits() const override { return {schema::BuildStage::tier}; }
  [[nodiscard]] bool accepts(const Task& task) const override { return task.tier && task.waits; }
  Execution start(const Task& task, AttemptHandler done) override {
    return task.tier->lease(task, std::bind_front(on_wait_, task), std::move(done));
  }

  std::function<void(const Task&)> on_wait_;
};

}  // namespace kiln::daemon
