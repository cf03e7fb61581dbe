#include "client/session/lease.hpp"

#include "client/session/session.hpp"

namespace kiln::client {

Lease::Lease(Session& session, uint32_t request_id,
             std::shared_ptr<const schema::SandboxCapabilitiesT> sandbox, bool shares_slot)
    : session_(&session),
      request_id_(request_id),
      connection_number_(session.lost_connections_),
      sandbox_(std::move(sandbox)),
      shares_slot_(shares_slot) {
  ++session.leased_;
}

Lease::Lease(Lease&& other) noexcept
    : session_(std::exchange(other.session_, nullptr)),
      request_id_(other.request_id_),
      connection_number_(other.connection_number_),
      sandbox_(std::move(other.sandbox_)),
      shares_slot_(other.shares_slot_) {}

Lease::~Lease() {
  if (session_ == nullptr) return;
  const bool must_release = is_current();
  Session& session = end();
  session.can_reuse_connection_ = false;  // A Cancelled for this request may be on its way.
  try {
    if (must_release) session.send({schema::encode_message(schema::ReleaseT{{}, request_id_})});
  } catch (const std::exception&) {
    return;  // The connection is lost, and the lease with it.
  }
}

bool Lease::is_current() const {
  return session_->connection_ && session_->lost_connections_ == connection_number_;
}

Session& Lease::end() {
  --session_->leased_;
  return *std::exchange(session_, nullptr);
}

std::unique_ptr<Heartbeat> Lease::hold() try {
  if (!is_current()) return nullptr;
  session_->has_unread_frames_ = true;
  return std::make_unique<Heartbeat>(*session_->connection_, request_id_);
} catch (const std::system_error&) {
  return nullptr;
}

void Lease::yield(bool is_stopped) {
  const schema::YieldT message{{}, request_id_, is_stopped};
  if (is_current()) session_->try_step([&] { session_->send({schema::encode_message(message)}); });
}

void Lease::publish(schema::RecipeT recipe, const schema::OutcomeT& outcome,
                    std::span<const Fd> files) {
  Session& session = end();
  schema::PublishT message;
  message.request_id = request_id_;
  message.recipe = std::make_unique<schema::RecipeT>(std::move(recipe));
  message.outcome = std::make_unique<schema::OutcomeT>(outcome);
  auto send = [&] {
    Frame frame{schema::encode_message(message)};
    for (const Fd& file : files) frame.descriptors.push_back(file.duplicate());
    session.send(std::move(frame));
    ++session.publishing_;
  };
  if (!session.try_step(send)) session.try_step(send);  // The daemon may just have been replaced.
}

bool Lease::share(schema::RecipeT recipe, schema::PackedJob job) {
  const bool can_share = is_current();
  Session& session = end();
  schema::ShareT message;
  message.request_id = request_id_;
  message.recipe = std::make_unique<schema::RecipeT>(std::move(recipe));
  message.sandbox_job = std::move(job.encoded);
  Frame frame{schema::encode_message(message)};
  frame.descriptors.push_back(std::move(job.input_files));
  return can_share && session.try_step([&] {
    session.send(std::move(frame));
    session.asked_.insert(request_id_);
  });
}

}  // namespace kiln::client
