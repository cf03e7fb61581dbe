// The right to build one request's result, while other requests for it wait.
#pragma once

#include <memory>
#include <span>

#include "client/session/heartbeat.hpp"
#include "schema/codec.hpp"
#include "schema/packed_job.hpp"

namespace kiln::client {

class Session;

/// The daemon takes a lease back from a client that is silent for `stall_timeout`. So its holder
/// must keep calling Session::wait(), or else call hold(). Destroying a lease that was
/// neither published nor shared gives it up, and a waiter gets it. It must not outlive its session.
class Lease {
 public:
  Lease(Session& session, uint32_t request_id,
        std::shared_ptr<const schema::SandboxCapabilitiesT> sandbox, bool shares_slot);
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  [[nodiscard]] uint32_t request_id() const { return request_id_; }
  /// What the daemon's sandbox can take, if the lease may be answered with share().
  [[nodiscard]] const auto& sandbox() const { return sandbox_; }
  /// Whether it has the slot of the lease that came just before it.
  [[nodiscard]] bool shares_slot() const { return shares_slot_; }

  /// Keeps the lease while this process computes. Neither the lease nor its session may be used
  /// until the heartbeat is destroyed. Null if there is no connection, thread or descriptor for it.
  [[nodiscard]] std::unique_ptr<Heartbeat> hold();
  /// Lets other builds have this one's slot, and with `is_stopped` lets its waiters go on too.
  void yield(bool is_stopped);
  /// Ends the lease. The result goes to whichever daemon the session has now.
  void publish(schema::RecipeT recipe, const schema::OutcomeT& outcome, std::span<const Fd> files);
  /// Ends the lease, and the request waits for an offer or another lease. False if the lease's
  /// connection was lost, and the request must be asked again.
  bool share(schema::RecipeT recipe, schema::PackedJob job);

 private:
  /// Whether the session still has the connection that the lease came on.
  [[nodiscard]] bool is_current() const;
  Session& end();

  Session* session_;  ///< Null once the lease has ended.
  uint32_t request_id_;
  int connection_number_;
  std::shared_ptr<const schema::SandboxCapabilitiesT> sandbox_;
  bool shares_slot_;
};

}  // namespace kiln::client
