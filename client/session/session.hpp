// A front end's requests to the daemon: asking, deciding on offers, and taking leases.
//
// A session takes actions of any kind. It borrows a connection, keeps that alive, and replaces
// it when it is lost. No member throws for the daemon's trouble: the listener is told, and when no
// daemon is left, connection() is null.
#pragma once

#include <poll.h>

#include <unordered_set>

#include <kiln/client.hpp>

#include "client/session/connection_pool.hpp"
#include "client/session/lease.hpp"
#include "client/session/wait_notice.hpp"

namespace kiln::client {

/// A result that serves a request if its trace holds. It is valid only during the listener's call.
struct Offer {
  uint32_t request_id;
  std::string_view trace;
  std::string_view report;
  std::span<Fd> files;
  Origin origin;
  Duration saved;
  bool is_recent;  ///< It may have been built after the request was made.
  toolchain::StatusTable& statuses;
};

/// For one thread at a time.
class Session {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    /// Gives nothing to accept the offer, which ends the request.
    virtual std::optional<schema::RejectionT> on_offer(const Offer& offer) = 0;
    virtual void on_lease(Lease lease) = 0;
    virtual void on_cancelled(uint32_t request_id) = 0;
    /// Each request that has no lease must be asked again. A lease can still be published.
    virtual void on_connection_lost() = 0;
    /// Whether its offers should come with the statuses of the paths that the daemon watches.
    [[nodiscard]] virtual bool wants_statuses() const { return false; }
    /// For telling a person what the request waits for.
    [[nodiscard]] virtual std::string label_of(uint32_t request_id) const = 0;
  };

  /// How the request's result would be built on a miss.
  enum class Building {
    by_command,         ///< Under a lease that comes with a slot.
    in_process,         ///< Under a lease that needs no slot.
    in_process_at_once  ///< The same, even while another request builds it.
  };

  using ActionWriter =
      std::function<flatbuffers::Offset<schema::Action>(flatbuffers::FlatBufferBuilder&)>;

  Session(ConnectionPool& pool, Listener& listener, Connection::Handshake handshake);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  [[nodiscard]] Connection* connection() const { return connection_.get(); }
  /// Why there is no connection.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }
  /// Whether there is a daemon, and it takes another request.
  [[nodiscard]] bool has_room() const;
  /// Whether the daemon owes an answer.
  [[nodiscard]] bool is_waiting() const { return !asked_.empty() || publishing_ != 0; }

  /// Adds a request to the next message, and gives its id. There must be room. `group` is as in
  /// schema::ActionRequest.
  uint32_t ask(const ActionWriter& write_action, Building building = Building::by_command,
               uint32_t group = 0);
  /// Sends that message; with `only_if_full`, only if it has grown long. The daemon then looks
  /// some requests up while the front end prepares the rest.
  void send_requests(bool only_if_full = false);
  /// Waits for the daemon, one of `others` or `timeout`, and calls the listener for what has come.
  void wait(std::span<pollfd> others = {}, Duration timeout = Duration::max());
  /// Has the daemon count a command that runs without it.
  void report_bypass(const toolchain::Command& command, schema::Reason reason);

 private:
  friend class Lease;

  void connect(Connection::Handshake handshake);
  /// Runs a step that uses the connection. If it throws, replaces the connection and gives false.
  bool try_step(const std::function<void()>& step);
  void send(Frame frame);
  void receive();
  void decide_on_offers(const schema::Answers& answers, std::span<Fd> files);

  ConnectionPool& pool_;
  Listener& listener_;
  std::unique_ptr<Connection> connection_;
  std::string trouble_;
  int lost_connections_ = 0;
  WaitNotice notice_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<flatbuffers::Offset<schema::ActionRequest>> unsent_;
  uint32_t last_id_ = 0;
  // Each open request is counted in one of these.
  std::unordered_set<uint32_t> asked_;
  size_t leased_ = 0;
  size_t publishing_ = 0;
  bool has_unread_frames_ = false;
  bool can_reuse_connection_ = true;
};

}  // namespace kiln::client
