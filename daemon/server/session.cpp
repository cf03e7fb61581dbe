#include "daemon/server/session.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "schema/reasons.hpp"

namespace kiln::daemon {

using schema::Body;
using schema::encode_message;
using schema::items;
using schema::text;
using schema::unpack;

namespace {

/// Offers go out in frames of about this size, so that the client checks some while more are made.
constexpr size_t answer_bytes = size_t{1} << 20;
constexpr size_t answer_descriptors = 32;

}  // namespace

Session::Session(DaemonParts& parts, Peer peer, std::function<void()> wake)
    : parts_(parts), peer_(std::move(peer)), wake_(std::move(wake)) {}

void Session::receive(Frame frame) {
  if (asked_to_stop()) return;
  const schema::Message& message = schema::view_message(frame.payload);
  if (greeted_ == (message.body_type() == Body::Hello))
    fail("malformed session: Hello must come first, and only once");
  ActionCache& cache = parts_.action_cache;
  const uid_t user = peer_.user;
  switch (message.body_type()) {
    case Body::Hello: return greet(*message.body_as_Hello());
    case Body::Ask:
      if (!std::exchange(has_asked_, true) && parts_.should_make_way_for(peer_)) {
        stop_cause_ = "a client has higher limits than the job that started it";
        return;  // The client starts the next daemon, and asks again.
      }
      require_disk();
      parts_.raise_caps_for_client(caps_);
      gets_statuses_ = message.body_as_Ask()->wants_statuses() && !parts_.policy.is_system() &&
                       user == geteuid();
      for (const schema::ActionRequest* ask : *message.body_as_Ask()->requests())
        cache.ask(*this, *ask, parts_.policy.scope_of(peer_));
      return cache.advance();
    case Body::Decide:
      for (uint32_t request_id : items(message.body_as_Decide()->accepted()))
        cache.accept(*this, request_id);
      for (const auto* rejection : items(message.body_as_Decide()->rejected()))
        cache.reject(*this, *rejection);
      return;
    case Body::Watch:
      if (!std::exchange(may_send_paths_, false))
        fail("malformed session: Watch was not asked for");
      return parts_.watched_paths.add(unpack(*message.body_as_Watch()).paths);
    case Body::Publish: return publish(*message.body_as_Publish(), std::move(frame.descriptors));
    case Body::Share: return share(*message.body_as_Share(), std::move(frame.descriptors));
    case Body::Yield:
      return cache.yield(*this, message.body_as_Yield()->request_id(),
                         message.body_as_Yield()->lease());
    case Body::Release: return cache.release(*this, message.body_as_Release()->request_id());
    case Body::Cancel: return cancel(*message.body_as_Cancel());
    case Body::Bypassed: return note_bypass(*message.body_as_Bypassed());
    case Body::TagRequest:
      return begin(answer_tag_request(parts_, user, unpack(*message.body_as_TagRequest())));
    case Body::Import:
      if (frame.descriptors.size() != 1) schema::reject("import: it needs one bundle");
      parts_.raise_caps_for_client(caps_);
      return begin(import_bundle(parts_, peer_, std::move(frame.descriptors.front()),
                                 text(message.body_as_Import()->tag())));
    case Body::Query: return begin(answer_query(parts_, user, unpack(*message.body_as_Query())));
    case Body::Ping:
      return send({encode_message(message.body_as_Ping()->wants_delay() ? cache.delay_of(*this)
                                                                        : schema::PongT{})});
    case Body::TierRequest:
      return begin(
          answer_tier_request(parts_, user, tier_, message.body_as_TierRequest()->action()));
    case Body::Flush: return flush(message.body_as_Flush()->all_tiers());
    case Body::GetStatistics: return send_statistics();
    case Body::Stop:
      if (!Policy::is_administrator(user))
        fail("only root or uid ", geteuid(), " may stop this daemon");
      stop_cause_ = "a client asked";
      return;
    default:
      fail("unexpected message of type ", static_cast<int>(message.body_type()), " for protocol ",
           schema::protocol_version);
  }
}

void Session::greet(const schema::Hello& hello) {
  parts_.policy.admit(peer_.user);
  if (hello.oldest_version() > schema::protocol_version ||
      hello.newest_version() < schema::protocol_version) {
    throw IncompatibleClient(concat("the client speaks protocol ", hello.oldest_version(), " to ",
                                    hello.newest_version(),
                                    ", and this daemon (Kiln " KILN_VERSION ") speaks ",
                                    schema::protocol_version, ". Upgrade the older one"));
  }
  for (const flatbuffers::String* feature : items(hello.required_features())) {
    if (among(text(feature), schema::feature::all)) continue;
    throw IncompatibleClient(concat("the client needs the feature \"", short_text(text(feature)),
                                    "\", which this daemon (Kiln " KILN_VERSION ") lacks"));
  }
  greeted_ = true;
  jobs_ = hello.jobs();
  memory_budget_ = hello.memory_budget();
  tier_ = parts_.tier_for(peer_, text(hello.tier()));
  background_ = hello.background();
  tag_ = text(hello.tag()).substr(0, max_tag_bytes);
  caps_ = {hello.max_size(), hello.max_entries(), short_text(text(hello.settings_file()))};
  const auto bounded = [](uint64_t milliseconds) {
    return std::min<Duration>(Duration(std::min<uint64_t>(milliseconds, INT64_MAX)),
                              std::chrono::years(100));
  };
  parts_.raise_times_for_client(bounded(hello.stall_timeout()), bounded(hello.failure_lifetime()));
  schema::WelcomeT welcome;
  welcome.version = schema::protocol_version;
  for (const std::string_view feature : schema::feature::all) {
    if (schema::has_feature(hello.features(), feature)) welcome.features.emplace_back(feature);
  }
  has_sandbox_feature_ = std::ranges::count(welcome.features, schema::feature::sandbox_jobs) != 0;
  welcome.stall_timeout = parts_.settings.stall_timeout.count();
  welcome.time_limit = parts_.settings.time_limit.count();
  welcome.max_requests =
      std::min<uint64_t>(parts_.policy.max_requests, ActionCache::max_requests_per_client);
  Frame frame{encode_message(welcome)};
  frame.descriptors.push_back(parts_.stat_caches.of(peer_.user).duplicate());
  send(std::move(frame));
}

void Session::publish(const schema::Publish& message, std::vector<Fd> outputs) {
  require_disk();
  parts_.raise_caps_for_client(caps_);
  Description description = Description::of(unpack(*message.recipe()));
  auto build = std::make_shared<Build>(
      Build::check(unpack(*message.outcome()), std::move(outputs), peer_.user == geteuid()));
  build->user = peer_.user;
  build->key = description.key_in(parts_.policy.scope_of(peer_));
  build->description = std::move(description);
  parts_.action_cache.publish(*this, message.request_id(), build);
}

void Session::share(const schema::Share& message, std::vector<Fd> input_files) {
  if (!has_sandbox_feature_) fail("the client shared a job, but did not ask for that feature");
  if (input_files.size() != 1) schema::reject("job: it needs one file of inputs");
  Description description = Description::of(unpack(*message.recipe()));
  auto [job, refusal] = parts_.executors.admit(
      peer_.user, {message.sandbox_job()->str(), std::move(input_files.front())},
      description.recipe.size());
  parts_.action_cache.share(*this, message.request_id(), std::move(description), job, refusal);
}

void Session::cancel(const schema::Cancel& message) {
  try {
    const size_t count = parts_.action_cache.cancel(peer_.user, unpack(message).builds);
    send({encode_done({{"cancelled", count}})});
  } catch (const std::runtime_error& error) {
    send({encode_done({}, error.what())});
  }
}

void Session::flush(bool all_tiers) {
  schema::FlushProgressT progress;
  progress.is_over = true;
  if (all_tiers ? peer_.user == geteuid() : tier_ != nullptr) {
    const tier::ClientTier* only = all_tiers ? nullptr : tier_.get();
    if (!flush_began_) flush_began_ = parts_.tiers.begin_flush(only);
    progress = parts_.tiers.progress(only, *flush_began_);
    if (progress.is_over) progress.notes = parts_.tiers.take_notes(only);
  }
  if (progress.is_over) flush_began_.reset();
  send({encode_message(progress)});
}

void Session::send_statistics() {
  parts_.async_store.report_damage();
  parts_.tiers.record_counts();
  schema::StatisticsT statistics = parts_.statistics_for(peer_.user);
  if (tier_) statistics.tier = std::make_unique<schema::ServiceT>(tier_->state());
  for (const auto& counter : statistics.counters) {
    if (counter->name == "slots" && allocation().processors != 0)
      counter->value = allocation().processors;
  }
  send({encode_message(statistics)});
}

Allocation Session::allocation() {
  if (!allocation_) allocation_ = parts_.allocation_for(peer_, jobs_, memory_budget_);
  return *allocation_;
}

bool Session::can_share_jobs() const {
  return has_sandbox_feature_ && !parts_.action_cache.is_draining() &&
         parts_.executors.capabilities() != nullptr;
}

void Session::require_disk() const {
  if (parts_.is_disk_stalled())
    fail("the disk of the store ", parts_.store.directory().path(), " has stopped answering");
}

void Session::note_bypass(const schema::Bypassed& message) {
  const std::string_view reason = text_of(message.reason());
  parts_.stats.record_bypass(
      peer_.user, message.reason(),
      {short_text(text(message.arguments())), short_text(text(message.compiler()))});
  if (!tag_.empty())
    parts_.stats.tag(peer_.user, tag_, {Digest::of(reason), {}}, {}, Served::uncached, 0, "",
                     reason);
}

void Session::begin(StreamingPtr streaming) {
  require_disk();
  if (streaming_) fail("malformed session: the previous streaming request has not ended");
  streaming_ = std::move(streaming);
}

void Session::continue_streaming() {
  if (!streaming_ || step_) return;
  step_ = std::make_shared<Session*>(this);
  streaming_->step([step = std::weak_ptr(step_)](std::vector<std::string> messages, bool is_done) {
    if (step.expired()) return;
    Session& self = **step.lock();
    self.step_.reset();
    if (is_done) self.streaming_.reset();
    for (std::string& message : messages) self.replies_.push_back({std::move(message)});
    self.wake_();
  });
}

void Session::offer(uint32_t request_id, const Offer& offer) {
  offers_.emplace_back(request_id, offer);
  wake_();
}

void Session::grant_lease(uint32_t request_id, bool shares_slot) {
  leases_.push_back(request_id);
  if (shares_slot) companions_.push_back(request_id);
  wake_();
}

void Session::confirm_published(uint32_t request_id) {
  send({encode_message(schema::PublishedT{{}, request_id})});
}

void Session::report_cancelled(uint32_t request_id) {
  std::erase(leases_, request_id);
  send({encode_message(schema::CancelledT{{}, request_id})});
}

void Session::send(Frame frame) {
  replies_.push_back(std::move(frame));
  wake_();
}

std::optional<Frame> Session::next_frame() {
  if (!replies_.empty()) {
    Frame frame = std::move(replies_.front());
    replies_.pop_front();
    return frame;
  }
  continue_streaming();
  return offers_.empty() && leases_.empty() ? std::nullopt : std::optional(pack_answers());
}

Frame Session::pack_answers() {
  flatbuffers::FlatBufferBuilder builder(
      offers_.empty() ? 256 : offers_[0].second.result.trace->size() + 4096);
  std::vector<flatbuffers::Offset<flatbuffers::String>> records;
  std::vector<std::shared_ptr<const std::string>> sent;  // Kernels of a batch often share a trace.
  auto index_of = [&](const std::shared_ptr<const std::string>& record) -> uint32_t {
    const size_t index = std::ranges::find(sent, record) - sent.begin();
    if (index == sent.size()) {
      sent.push_back(record);
      records.push_back(builder.CreateString(*record));
    }
    return index;
  };

  Frame frame;
  std::vector<flatbuffers::Offset<schema::Offer>> offers;
  for (; !offers_.empty() && builder.GetSize() < answer_bytes &&
         frame.descriptors.size() < answer_descriptors;
       offers_.pop_front()) {
    const auto& [request_id, offer] = offers_.front();
    const cache::ActionResult& result = offer.result;
    const uint32_t trace = index_of(result.trace);
    const uint32_t report = index_of(result.report);
    offers.push_back(schema::CreateOffer(builder, request_id, trace, report, result.outputs.size(),
                                         offer.waited, offer.milliseconds, offer.built,
                                         offer.shared));
    for (const auto& output : result.outputs) frame.descriptors.push_back(output->reopen());
  }
  const schema::SandboxCapabilitiesT* capabilities =
      !leases_.empty() && can_share_jobs() ? parts_.executors.capabilities() : nullptr;
  const auto packed =
      capabilities != nullptr ? schema::SandboxCapabilities::Pack(builder, capabilities) : 0;
  const bool watches = gets_statuses_ && !offers.empty();
  Fd statuses = watches ? parts_.watched_paths.table() : Fd();
  const bool wants_paths = watches && parts_.watched_paths.wants_paths();
  may_send_paths_ |= wants_paths;
  frame.payload = encode_message(
      builder, schema::CreateAnswersDirect(builder, &offers, &records, &leases_, packed,
                                           &companions_, static_cast<bool>(statuses), wants_paths));
  if (statuses) frame.descriptors.push_back(std::move(statuses));
  leases_.clear();
  companions_.clear();
  return frame;
}

void Session::end() {
  parts_.action_cache.forget(*this);
  streaming_.reset();
  step_.reset();
  offers_.clear();
  leases_.clear();
}

}  // namespace kiln::daemon
