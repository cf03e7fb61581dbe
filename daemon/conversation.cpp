#include "daemon/conversation.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "cache/key.hpp"
#include "schema/trace_generated.h"

namespace kiln::daemon {

using schema::Body;
using schema::items;
using schema::text;

namespace {

constexpr size_t max_outputs = 16;
constexpr size_t max_name = 4096;
/// Offers go out in frames of about this size, so that the client checks some while more are made.
constexpr size_t answer_bytes = size_t{1} << 20;
constexpr size_t answer_descriptors = 32;

std::string short_text(const flatbuffers::String* string) {
  return std::string(text(string).substr(0, max_name));
}

}  // namespace

Conversation::Conversation(Services& services, uid_t user, std::function<void()> wake)
    : services_(services), user_(user), wake_(std::move(wake)) {}

void Conversation::hear(Frame frame) {
  const schema::Message& message = schema::view_message(frame.payload);
  if (greeted_ == (message.body_type() == Body::Hello)) {
    fail("malformed conversation: Hello must come first, and once");
  }
  Broker& broker = services_.broker;
  switch (message.body_type()) {
    case Body::Hello: return greet(*message.body_as_Hello());
    case Body::Ask:
      for (const schema::Want* want : *message.body_as_Ask()->wants()) {
        const schema::Request& request = *want->request();
        broker.ask(*this, want->ticket(), key_of(request), short_text(request.compiler()));
      }
      return;
    case Body::Decide:
      for (uint32_t ticket : items(message.body_as_Decide()->accepted())) {
        broker.accept(*this, ticket);
      }
      for (const auto* rejection : items(message.body_as_Decide()->rejected())) {
        broker.reject(*this, rejection->ticket(), short_text(rejection->reason()));
      }
      return;
    case Body::Publish: return publish(*message.body_as_Publish(), std::move(frame.descriptors));
    case Body::Bypassed:
      return services_.accounts.count_uncached(user_, text(message.body_as_Bypassed()->reason()));
    case Body::Ping: return say({schema::encode_message(schema::PongT{})});
    case Body::GetStatistics: return report_statistics();
    case Body::Stop: asked_to_stop_ = true; return;
    default:
      fail("unexpected message of type ", static_cast<int>(message.body_type()), " for protocol ",
           schema::protocol_version);
  }
}

void Conversation::greet(const schema::Hello& hello) {
  if (user_ != geteuid()) fail("this daemon is private to uid ", geteuid());
  if (hello.oldest_version() > schema::protocol_version ||
      hello.newest_version() < schema::protocol_version) {
    fail("the client speaks protocol ", hello.oldest_version(), " to ", hello.newest_version(),
         ", and this daemon (Kiln " KILN_VERSION ") speaks ", schema::protocol_version);
  }
  greeted_ = true;
  schema::WelcomeT welcome;
  welcome.version = schema::protocol_version;
  welcome.stall_timeout = services_.settings.stall_timeout.count();
  welcome.time_limit = services_.settings.time_limit.count();
  Frame frame{schema::encode_message(welcome)};
  frame.descriptors.push_back(services_.memos.of(user_).duplicate());
  say(std::move(frame));
}

void Conversation::publish(const schema::Publish& message, std::vector<Fd> outputs) {
  const schema::Request* request = message.recipe()->request();
  if (request == nullptr) schema::reject("result: it has no request");
  schema::OutcomeT outcome = schema::unpack(*message.outcome());
  cache::Parcel parcel{std::make_shared<std::string>(std::move(outcome.trace)),
                       std::make_shared<std::string>(std::move(outcome.report)),
                       {}};
  const auto& report = schema::view<schema::Report>(*parcel.report, "result: its report");
  if (outcome.reuse == schema::Reuse::cacheable) {
    schema::view<schema::Trace>(*parcel.trace, "result: its trace");
    if (outputs.size() != items(report.outputs()).size() || outputs.size() > max_outputs) {
      schema::reject("result: its outputs do not match its report");
    }
    if (parcel.trace->size() + parcel.report->size() > max_frame_bytes - 2 * answer_bytes) {
      fail("oversized result: its trace and report could not be served");
    }
    for (Fd& output : outputs) {
      if (!is_sealed(output)) schema::reject("result: an output is not a sealed memfd");
      parcel.outputs.push_back(std::make_shared<Fd>(std::move(output)));
    }
  }
  services_.broker.publish(
      *this, message.ticket(),
      std::make_shared<Build>(Build{.user = user_,
                                    .key = key_of(*request),
                                    .signature = short_text(request->signature()),
                                    .compiler = short_text(request->compiler()),
                                    .recipe = schema::encode(schema::unpack(*message.recipe())),
                                    .outcome = std::move(outcome),
                                    .parcel = parcel,
                                    .failed = report.status() != 0,
                                    .redirect = report.verdict() != schema::Verdict::finished}));
}

void Conversation::report_statistics() {
  cache::Counters counters = services_.accounts.totals();
  counters.merge(services_.keeper.gauges());
  counters.merge(services_.broker.gauges());
  schema::StatisticsT statistics;
  for (const auto& [name, value] : counters) {
    auto& counter = statistics.counters.emplace_back(std::make_unique<schema::CounterT>());
    counter->name = name;
    counter->value = value;
  }
  say({schema::encode_message(statistics)});
}

Digest Conversation::key_of(const schema::Request& request) const {
  return cache::key_of(request, cache::Scope::of_user(user_));
}

void Conversation::offer(uint32_t ticket, const cache::Parcel& parcel, bool waited,
                         uint64_t milliseconds) {
  offers_.push_back({ticket, parcel, waited, milliseconds});
  wake_();
}

void Conversation::lease(uint32_t ticket) {
  leases_.push_back(ticket);
  wake_();
}

void Conversation::confirm_published(uint32_t ticket) {
  schema::PublishedT published;
  published.ticket = ticket;
  say({schema::encode_message(published)});
}

void Conversation::say(Frame frame) {
  replies_.push_back(std::move(frame));
  wake_();
}

std::optional<Frame> Conversation::speak() {
  if (!replies_.empty()) {
    Frame frame = std::move(replies_.front());
    replies_.pop_front();
    return frame;
  }
  return offers_.empty() && leases_.empty() ? std::nullopt : std::optional(pack_answers());
}

Frame Conversation::pack_answers() {
  flatbuffers::FlatBufferBuilder builder(offers_.empty() ? 256
                                                         : offers_[0].parcel.trace->size() + 4096);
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
    const auto& [ticket, parcel, waited, milliseconds] = offers_.front();
    const uint32_t trace = index_of(parcel.trace);
    const uint32_t report = index_of(parcel.report);
    offers.push_back(schema::CreateOffer(builder, ticket, trace, report, parcel.outputs.size(),
                                         waited, milliseconds));
    for (const auto& output : parcel.outputs) frame.descriptors.push_back(output->reopen());
  }
  frame.payload = schema::encode_message(
      builder, schema::CreateAnswersDirect(builder, &offers, &records, &leases_));
  leases_.clear();
  return frame;
}

void Conversation::end() {
  services_.broker.forget(*this);
  offers_.clear();
  leases_.clear();
}

}  // namespace kiln::daemon
