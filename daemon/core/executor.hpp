// Something that builds an action's result: the caller under a lease, the sandbox, or the farm.
#pragma once

#include <functional>
#include <memory>

#include "daemon/core/finished_build.hpp"
#include "schema/inspection_generated.h"
#include "schema/packed_job.hpp"

namespace kiln::daemon {

class Requester;
class SharedTier;

/// A key for which a request needs a result.
struct Task {
  std::string kind;  ///< Of the action.
  Digest key;
  /// Null for an action's own key. Otherwise the key is this job's, and its result serves everyone.
  std::shared_ptr<const schema::PackedJob> job{};
  std::vector<Digest> rejected_traces{};  ///< Of the results that did not fit the request.
  Requester* requester = nullptr;
  uint32_t request_id = 0;   ///< The requester's own name for the request.
  bool waits = true;         ///< Otherwise it does not wait for another's build of the key.
  bool shares_slot = false;  ///< It is built with another of its group, in that one's slot.
  /// The requester's own tier, if it has one, and the action's key there.
  std::shared_ptr<SharedTier> tier{};
  Digest key_in_tier{};
};

/// A cacheable build, or else why there is none.
struct Attempt {
  std::optional<Build> build{};
  schema::Reason reason{};
  std::string detail{};
  std::string refusal{};  ///< What was wrong with a result that had to be thrown away, if one did.
  bool is_final = false;  ///< No other executor would do better with the job.
  std::shared_ptr<void> tier_lease{};  ///< While it is held, other hosts wait for this one's build.
};

/// Destroying an execution cancels it.
using Execution = std::shared_ptr<void>;
/// To be called once, on the daemon's thread. It does nothing after the execution is cancelled.
using AttemptHandler = std::function<void(Attempt)>;

/// Members are called on the daemon's thread, and must not block.
class Executor {
 public:
  /// How the executor appears in `kiln top` and `kiln stats`. An empty counter counts nothing.
  struct Traits {
    schema::BuildStage stage;
    std::string_view built_counter{};
    std::string_view declined_counter{};
    schema::Reason unfit_reason{};  ///< Counted when a fresh result's trace does not hold.
  };

  virtual ~Executor() = default;

  [[nodiscard]] virtual Traits traits() const = 0;
  [[nodiscard]] virtual bool accepts(const Task& task) const = 0;
  /// The task has a slot, and nobody else is building it. If the request goes, an execution that is
  /// not null passes to a request that waits for the same key.
  virtual Execution start(const Task& task, AttemptHandler done) = 0;
};

}  // namespace kiln::daemon
