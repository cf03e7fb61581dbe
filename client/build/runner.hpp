// One job that runs in a kiln-run process, under a lease or with no daemon.
#pragma once

#include <optional>
#include <variant>

#include "base/process_table.hpp"
#include "base/settings.hpp"
#include "client/build/signal_forwarder.hpp"
#include "client/session/fork_safe_channel.hpp"
#include "client/session/lease.hpp"
#include "client/session/resident_pool.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::client {

schema::Tracer tracer_for(TracerChoice choice);

/// Destroying it ends the compiler, if that still runs, and then gives up the lease.
class Runner {
 public:
  /// The daemon is told of a stall after this many check_progress() calls in a row see one.
  static constexpr int checks_per_timeout = 4;

  /// `stat_cache` may be null, and so may `residents` unless the request has a residence. If
  /// kiln-run cannot be started, that shows in collect().
  Runner(schema::RunRequestT request, std::optional<Lease> lease, const Fd* stat_cache,
         ResidentPool* residents = nullptr);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { end_process(); }

  std::optional<Lease>& lease() { return lease_; }
  /// Becomes readable when there is something to collect. Negative if that is so already.
  [[nodiscard]] int descriptor() const { return channel_ ? channel_->socket().get() : -1; }

  /// A compiler that uses no processor gives up its slot, and one that is stopped or cannot print
  /// its lease too, though its own caller waits on. If kiln-run or a resident is stopped, kiln-run
  /// is killed, and collect() does without it. Gives what it told the lease, if anything.
  std::optional<bool> check_progress(const std::vector<ProcessStatus>& processes);

  /// Gives a packed job only if the request had sandbox capabilities. If kiln-run failed, this runs
  /// the compiler untraced. The launcher becomes the bare compiler instead: it gets a redirect if
  /// kiln-run never started, and otherwise this throws.
  std::variant<toolchain::RunResult, schema::PackedJob> collect();

 private:
  std::variant<toolchain::RunResult, schema::PackedJob> receive();
  void end_process();
  void give_up(const std::exception& error);

  schema::RunRequestT request_;
  std::optional<Lease> lease_;
  ResidentPool* residents_;
  std::unique_ptr<ResidentHandle> resident_;  ///< It goes back to the pool only after a reply.
  std::optional<Child> child_;
  std::optional<ForkSafeChannel> channel_;
  std::optional<ProgressMonitor> monitor_;
  std::optional<SignalForwarder> signals_;
  ProgressMonitor::State reported_ = ProgressMonitor::State::working;
  std::string trouble_;  ///< Why there is no channel.
};

}  // namespace kiln::client
