#include "client/session/session.hpp"

#include <algorithm>

namespace kiln::client {

using schema::items;

Session::Session(ConnectionPool& pool, Listener& listener, Connection::Handshake handshake)
    : pool_(pool), listener_(listener) {
  connect(handshake);
}

Session::~Session() {
  if (connection_ && can_reuse_connection_ && !is_waiting() && !connection_->channel().has_unsent())
    pool_.give_back(std::move(connection_));
}

void Session::connect(Connection::Handshake handshake) try {
  connection_ = pool_.borrow(handshake);
  connection_->restart_pings();
} catch (const std::runtime_error& error) {
  trouble_ = error.what();
}

bool Session::try_step(const std::function<void()>& step) {
  constexpr int max_reconnections = 4;
  if (!connection_) return false;
  try {
    step();
    return true;
  } catch (const std::runtime_error& error) {
    connection_->channel().close();
    if (!pool_.suspend_if_lasting(error)) connection_->await_restart(pool_.settings());
    trouble_ = error.what();
  }
  connection_.reset();
  pool_.discard_idle();
  asked_.clear();
  unsent_.clear();
  publishing_ = 0;
  listener_.on_connection_lost();
  if (++lost_connections_ <= max_reconnections) connect(Connection::Handshake::now);
  return false;
}

void Session::send(Frame frame) {
  connection_->channel().queue(std::move(frame));
  connection_->channel().flush();
}

bool Session::has_room() const {
  return connection_ && asked_.size() + leased_ + publishing_ < connection_->max_requests();
}

uint32_t Session::ask(const ActionWriter& write_action, Building building, uint32_t group) {
  unsent_.push_back(schema::CreateActionRequest(builder_, ++last_id_, write_action(builder_),
                                                building != Building::by_command,
                                                building == Building::in_process_at_once, group));
  asked_.insert(last_id_);
  return last_id_;
}

void Session::send_requests(bool only_if_full) {
  const bool is_full = unsent_.size() >= 32 || builder_.GetSize() >= size_t{1} << 20;
  if (unsent_.empty() || (only_if_full && !is_full)) return;
  Frame frame{schema::encode_message(
      builder_, schema::CreateAskDirect(builder_, &unsent_, listener_.wants_statuses()))};
  builder_.Clear();
  unsent_.clear();
  try_step([&] { send(std::move(frame)); });
}

void Session::report_bypass(const toolchain::Command& command, schema::Reason reason) {
  try_step([&] { connection_->report_bypass(command, reason); });
}

void Session::wait(std::span<pollfd> others, Duration timeout) {
  std::vector<pollfd> watched(others.begin(), others.end());
  pollfd& daemon = watched.emplace_back(pollfd{-1, POLLIN, 0});
  timeout = std::min(timeout, Duration(has_unread_frames_ ? 0 : 60'000));
  if (connection_) {
    daemon.fd = connection_->channel().socket().get();
    if (connection_->channel().has_unsent()) daemon.events |= POLLOUT;
    timeout = std::min({timeout, connection_->until_next_ping(), notice_.until_due()});
  }
  if (poll(watched.data(), watched.size(), timeout.count()) < 0) return;
  std::copy_n(watched.begin(), others.size(), others.begin());
  const bool has_frames = std::exchange(has_unread_frames_, false) || daemon.revents != 0;
  try_step([&] {
    if (has_frames) receive();
    connection_->keep_alive();
    if (!notice_.should_ask(!asked_.empty() && leased_ == 0)) return;
    schema::PingT ping;
    ping.wants_delay = true;
    send({schema::encode_message(ping)});
  });
}

void Session::receive() {
  ForkSafeChannel& channel = connection_->channel();
  channel.flush();
  connection_->fill();
  while (auto frame = channel.take()) {
    const schema::Message& message = read_message(*frame);
    connection_->welcome(message, frame->descriptors);
    if (message.body_type() == schema::Body::Published && publishing_ != 0) --publishing_;
    if (const auto* pong = message.body_as_Pong())
      notice_.on_pong(*pong, listener_.label_of(pong->request_id()));
    if (const auto* cancelled = message.body_as_Cancelled()) {
      asked_.erase(cancelled->request_id());
      listener_.on_cancelled(cancelled->request_id());
    }
    const schema::Answers* answers = message.body_as_Answers();
    if (answers == nullptr) continue;
    decide_on_offers(*answers, frame->descriptors);
    const auto* offered = answers->capabilities();
    const std::shared_ptr<const schema::SandboxCapabilitiesT> sandbox(offered ? offered->UnPack()
                                                                              : nullptr);
    for (const uint32_t id : items(answers->leases())) {
      if (asked_.erase(id) == 0) schema::reject("lease: nothing was asked with its id");
      listener_.on_lease(
          Lease(*this, id, sandbox,
                !sandbox && std::ranges::count(items(answers->companions()), id) != 0));
    }
  }
}

void Session::decide_on_offers(const schema::Answers& answers, std::span<Fd> files) {
  auto record = [&](uint32_t index) {
    if (index >= items(answers.records()).size()) schema::reject("offer");
    return answers.records()->Get(index)->string_view();
  };
  toolchain::StatusTable statuses;
  if (answers.has_statuses() && !files.empty())
    statuses = toolchain::StatusTable(files.back(), connection_->stat_cache().view());
  if (answers.wants_paths()) statuses.note_unwatched();
  schema::DecideT decision;
  for (const schema::Offer* offer : items(answers.offers())) {
    const uint32_t id = offer->request_id();
    if (offer->outputs() > files.size() || !asked_.contains(id)) schema::reject("offer");
    auto rejection = listener_.on_offer({id, record(offer->trace()), record(offer->report()),
                                         files.first(offer->outputs()),
                                         offer->built()    ? Origin::compiled
                                         : offer->waited() ? Origin::joined
                                                           : Origin::hit,
                                         Duration(offer->built() ? 0 : offer->milliseconds()),
                                         offer->waited() || offer->shared(), statuses});
    files = files.subspan(offer->outputs());
    if (rejection) {
      rejection->request_id = id;
      decision.rejected.push_back(std::make_unique<schema::RejectionT>(*std::move(rejection)));
    } else {
      decision.accepted.push_back(id);
      asked_.erase(id);
      if (offer->shared()) ++publishing_;
    }
  }
  if (items(answers.offers()).size() != 0) send({schema::encode_message(decision)});
  const schema::WatchT watch{{}, statuses.take_unwatched()};
  if (!decision.accepted.empty() && !watch.paths.empty()) send({schema::encode_message(watch)});
}

}  // namespace kiln::client
