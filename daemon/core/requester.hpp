// Whoever asks the action cache for results. For a client of the daemon, that is its Session.
#pragma once

#include "cache/action_result.hpp"
#include "cache/store/entry.hpp"
#include "daemon/core/scheduler.hpp"

namespace kiln::daemon {

class SharedTier;

/// A result for the requester to accept or reject, by whether its trace holds.
struct Offer {
  cache::EntryId id;
  cache::ActionResult result;
  uint64_t milliseconds = 0;  ///< What it cost to build.
  bool redirect = false;
  bool failed = false;
  bool waited = false;  ///< It comes from another request's build, which this one waited for.
  bool built = false;   ///< It was built for this request.
  bool shared = false;  ///< It is a job's result. Once accepted, it is published as the request's.
};

/// A requester chooses its requests' ids. No member may call back into the action cache.
class Requester {
 public:
  virtual ~Requester() = default;

  [[nodiscard]] virtual Submitter submitter() const = 0;
  /// Where its builds run. It is asked for only on a miss.
  [[nodiscard]] virtual Allocation allocation() { return {}; }
  [[nodiscard]] virtual std::shared_ptr<SharedTier> tier() const { return nullptr; }
  /// Whether it may answer a lease by sharing a job.
  [[nodiscard]] virtual bool can_share_jobs() const { return false; }
  /// Empty if its requests are not to be recorded under a tag.
  [[nodiscard]] virtual const std::string& tag() const = 0;
  virtual void offer(uint32_t request_id, const Offer& offer) = 0;
  /// The requester is to build the result, and then publish it, share a job or release the lease.
  /// With `shares_slot`, it is to do so with the request that got the lease before.
  virtual void grant_lease(uint32_t request_id, bool shares_slot) = 0;
  /// These two end the request.
  virtual void confirm_published(uint32_t request_id) = 0;
  virtual void report_cancelled(uint32_t request_id) = 0;
};

}  // namespace kiln::daemon
