// The daemon's side of the protocol, for one connection: frames in, frames out, and no socket.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "base/channel.hpp"
#include "daemon/admin/streaming_request.hpp"
#include "schema/codec.hpp"

namespace kiln::daemon {

/// The client is of a version that this daemon cannot serve.
struct IncompatibleClient : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Session final : private Requester {
 public:
  /// `wake` is called when there is a new frame to send. It must not call back at once.
  Session(DaemonParts& parts, Peer peer, std::function<void()> wake);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() override { end(); }

  /// Throws, naming the cause, if the frame breaks the protocol.
  void receive(Frame frame);
  std::optional<Frame> next_frame();
  /// Ends the session's requests, and drops their unsent offers and leases.
  void end();

  [[nodiscard]] bool has_requests() { return parts_.action_cache.has_requests(*this); }
  /// Whether the client waits for an answer.
  [[nodiscard]] bool is_waiting() { return streaming_ || has_requests(); }
  [[nodiscard]] bool asked_to_stop() const { return !stop_cause_.empty(); }
  [[nodiscard]] std::string_view stop_cause() const { return stop_cause_; }

 private:
  [[nodiscard]] Submitter submitter() const override { return {peer_.user, background_}; }
  [[nodiscard]] Allocation allocation() override;
  [[nodiscard]] std::shared_ptr<SharedTier> tier() const override { return tier_; }
  [[nodiscard]] bool can_share_jobs() const override;
  [[nodiscard]] const std::string& tag() const override { return tag_; }
  void offer(uint32_t request_id, const Offer& offer) override;
  void grant_lease(uint32_t request_id, bool shares_slot) override;
  void confirm_published(uint32_t request_id) override;
  void report_cancelled(uint32_t request_id) override;

  void greet(const schema::Hello& hello);
  void publish(const schema::Publish& message, std::vector<Fd> outputs);
  void share(const schema::Share& message, std::vector<Fd> input_files);
  void cancel(const schema::Cancel& message);
  void flush(bool all_tiers);
  void send_statistics();
  /// Refuses the client, which then compiles by itself, while the store's disk does not answer.
  void require_disk() const;
  void note_bypass(const schema::Bypassed& message);
  void begin(StreamingPtr streaming);
  void continue_streaming();
  void send(Frame frame);
  Frame pack_answers();

  DaemonParts& parts_;
  Peer peer_;
  std::function<void()> wake_;
  bool greeted_ = false;
  bool has_asked_ = false;
  bool background_ = false;
  bool has_sandbox_feature_ = false;
  bool gets_statuses_ = false;
  bool may_send_paths_ = false;
  std::string tag_;
  ClientCaps caps_;
  uint64_t jobs_ = 0;
  uint64_t memory_budget_ = 0;
  std::optional<Allocation> allocation_;
  std::shared_ptr<tier::ClientTier> tier_;
  std::optional<ClientTiers::Time> flush_began_;
  StreamingPtr streaming_;
  std::shared_ptr<Session*> step_;  ///< Set during a streaming step, whose callback watches it.
  std::string_view stop_cause_;
  std::deque<Frame> replies_;
  std::deque<std::pair<uint32_t, Offer>> offers_;
  std::vector<uint32_t> leases_;
  std::vector<uint32_t> companions_;  ///< Those of the leases that share a slot.
};

}  // namespace kiln::daemon
