// One get-or-build request: it finds a result, or else lets its caller build and publish one.
//
// The daemon's trouble is never the caller's. With no daemon, or after too long a wait for another
// process's build, the request simply tells its caller to build.
#pragma once

#include <functional>
#include <optional>

#include <kiln/client.hpp>

#include "client/lookup/declared_inputs.hpp"
#include "client/session/session.hpp"

namespace kiln::client {

/// For one thread at a time. The pool must outlive it.
class LookupRequest final : private Session::Listener {
 public:
  /// Says whether a stored result's condition, which its builder gave, holds for this caller.
  using ConditionTest = std::function<bool(std::string_view)>;

  /// Throws Error for a malformed action.
  LookupRequest(ConnectionPool& pool, const Action& action, ConditionTest holds = {});

  /// Whether the request has its outputs, or must now build. A signal may end the wait early.
  bool wait_for(Duration timeout);

  // These are for after the wait.
  [[nodiscard]] bool is_found() const { return state_ == State::found; }
  [[nodiscard]] Origin origin() const { return origin_; }
  [[nodiscard]] const NamedBytes& outputs() const { return outputs_; }

  /// Null if there is no daemon.
  [[nodiscard]] Connection* connection() const { return session_->connection(); }

  /// Takes work that a hit would not save off the build's time.
  void leave_out(Duration time) { start_ = std::min(start_ + time, Clock::now()); }

  // These throw Error unless the caller is to build.
  DeclaredInputs& inputs();
  /// `details` say what the key's digests stand for, so that `kiln why` can name what changed.
  void publish(const NamedBytes& outputs, const NamedBytes& details = {},
               const std::string& condition = "");

 private:
  using Clock = std::chrono::steady_clock;
  enum class State { unasked, asked, found, building, published };

  void ask();
  void begin_building();

  std::optional<schema::RejectionT> on_offer(const Offer& offer) override;
  void on_lease(Lease lease) override { lease_.emplace(std::move(lease)); }
  void on_cancelled(uint32_t request_id) override;
  void on_connection_lost() override;
  [[nodiscard]] std::string label_of(uint32_t request_id) const override;

  ConnectionPool& pool_;
  ConditionTest holds_;
  schema::RecipeT recipe_;
  Duration patience_;
  Clock::time_point start_ = Clock::now();  ///< Of the wait, and then of the build.
  State state_ = State::unasked;
  Origin origin_ = Origin::compiled;
  NamedBytes outputs_;
  // Each of these must end before the one above it.
  std::optional<Session> session_;
  std::optional<Lease> lease_;
  std::unique_ptr<Heartbeat> heartbeat_;
  std::optional<DeclaredInputs> inputs_;
};

/// This process's environment as a launcher's compiler would have it, which is without shims.
toolchain::Environment environment_without_shims();

}  // namespace kiln::client
