#include "farm/job_runner.hpp"

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "cache/action_key.hpp"
#include "daemon/log.hpp"
#include "farm/parts.hpp"
#include "farm/polling.hpp"
#include "schema/compile_action.hpp"
#include "schema/reasons.hpp"

namespace kiln::farm {
namespace {

using namespace std::chrono_literals;
using Ack = Delivery::Ack;
using daemon::Level;
using schema::hash_cast;
using schema::JobState;

schema::JobUpdateT update_of(JobState state, std::string text = "") {
  return {{}, state, std::move(text)};
}

/// The right to build a topic, which lapses unless it is renewed. Every write names the one before
/// it, so a holder that has lost the lease cannot disturb the next.
class Lease {
 public:
  Lease(NatsClient& nats, const std::string& topic) : nats_(nats), subject_(leases.subject(topic)) {
    sequence_ = nats_.store_after(0, subject_, held);
    if (sequence_) return;
    const auto last = nats_.fetch_last(leases, subject_);
    if (!last || last->bytes != held)
      sequence_ = nats_.store_after(last ? last->sequence : 0, subject_, held);
  }

  explicit operator bool() const { return sequence_.has_value(); }
  void renew() { write(held); }
  void release() { write(released); }

 private:
  static constexpr std::string_view held = "held";
  static constexpr std::string_view released = "free";

  void write(std::string_view state) {
    if (sequence_) sequence_ = nats_.store_after(*sequence_, subject_, state);
  }

  NatsClient& nats_;
  std::string subject_;
  std::optional<uint64_t> sequence_;
};

/// Whether any host still waits for the topic. It asks twice, because in a cluster a host's
/// subscription may not have reached this worker's server yet.
bool is_wanted(NatsClient& nats, const std::string& topic) {
  const std::string update = schema::encode(update_of(JobState::building));
  for (const Duration pause : {0ms, 20ms}) {
    std::this_thread::sleep_for(pause);
    const auto answer = nats.ask(update_subject(topic), update, 1s);
    if (answer && !answer->has_no_responders()) return true;
  }
  return false;
}

}  // namespace

JobRunner::JobRunner(const Settings& settings)
    : signer_(settings.farm + "/signing.pem"),
      sandbox_(settings, {settings.farm}),
      input_cache_(settings.memory_cache) {}

void JobRunner::run_job(NatsClient& nats, const std::string& queue, const Delivery& delivery,
                        int cancel) {
  schema::FarmJobT job;
  try {
    job = schema::decode<schema::FarmJob>(delivery.bytes, "job");
  } catch (const std::runtime_error& error) {
    daemon::log(Level::warning, error.what());
    return delivery.acknowledge(Ack::never_retry);
  }
  const std::string topic = topic_of(queue, hash_cast<Digest>(job.key));
  if (!is_wanted(nats, topic)) return delivery.acknowledge(Ack::done);
  try {
    build_under_lease(nats, topic, delivery, job, cancel);
  } catch (const std::runtime_error& error) {
    // The job is not retried: each try would tell its hosts to keep waiting.
    daemon::log(Level::warning, topic, ": ", error.what());
    nats.send(update_subject(topic), schema::encode(update_of(JobState::failed, error.what())));
    delivery.acknowledge(Ack::done);
  }
}

void JobRunner::build_under_lease(NatsClient& nats, const std::string& topic,
                                  const Delivery& delivery, const schema::FarmJobT& job,
                                  int cancel) {
  // Another holder's updates reach this job's host too. The job stays queued in case it dies.
  Lease lease(nats, topic);
  if (!lease) return delivery.acknowledge(Ack::retry_later);

  schema::JobUpdateT update;
  Pipe stop;
  {
    const std::string building = schema::encode(update_of(JobState::building));
    const std::jthread renewer = repeat_every(heartbeat, [&, beats = 0U, unheard = 0]() mutable {
      // One request may go unheard only because a host is moving to another server.
      if (is_readable(cancel) || unheard >= 2) stop.writer = Fd();
      delivery.acknowledge(Ack::in_progress);
      // Every host answers a request, so only one update in four asks whether any still waits.
      if (++beats % 4 == 0) {
        const auto answer = nats.ask(update_subject(topic), building, 100ms);
        unheard = answer && answer->has_no_responders() ? unheard + 1 : 0;
      } else {
        nats.send(update_subject(topic), building);
      }
      lease.renew();
    });
    update = produce(nats, topic, job, stop.reader.get());
  }
  const bool is_cut_short = update.state != JobState::built && !stop.writer;
  // After a failure the lease is released first, because a host may try again at once.
  if (update.state != JobState::built) lease.release();
  if (!is_cut_short) nats.send(update_subject(topic), schema::encode(update));
  delivery.acknowledge(is_cut_short ? Ack::retry : Ack::done);
  if (update.state == JobState::built) lease.release();
}

schema::JobUpdateT JobRunner::produce(NatsClient& nats, const std::string& topic,
                                      const schema::FarmJobT& job, int cancel) {
  const auto stored = nats.fetch_last(results, results.subject(topic));
  if (stored && Digest::of(stored->bytes) != hash_cast<Digest>(job.unwanted))
    return update_of(JobState::built, stored->bytes);
  uint64_t room = sandbox_.max_input_bytes() + max_frame_bytes;
  for (const schema::Part& part : job.parts) {
    if (part.size() > room)
      return update_of(JobState::failed,
                       "its inputs are larger than the worker's sandbox_file_size");
    room -= part.size();
  }
  auto packed = fetch_inputs(nats, job);
  if (!packed) return update_of(JobState::lacks_inputs);
  // The worker computes the key from the inputs: it never signs for one on a host's word.
  const daemon::Task task{std::string(schema::compile_kind), hash_cast<Digest>(job.key),
                          std::make_shared<schema::PackedJob>(*std::move(packed))};
  if (cache::key_of_job(task.kind, *task.job) != task.key)
    return update_of(JobState::failed, "the job's inputs do not match its key");
  const daemon::Attempt attempt = sandbox_.run(task, cancel);
  if (!attempt.build) {
    const std::string cause = describe(attempt.reason, daemon::short_text(attempt.detail));
    daemon::log(Level::info, topic, ' ', cause);
    return update_of(JobState::failed, cause);
  }
  ++compiles_;
  daemon::log(Level::info, topic, " built in ", attempt.build->outcome.milliseconds, " ms");
  uint64_t bytes = 0;
  for (const auto& output : attempt.build->result.outputs) bytes += output->size();
  if (!fits(nats, results, bytes))
    return update_of(JobState::failed, "the result would take over half of the farm's size");
  std::string attestation = publish(nats, job, *attempt.build);
  // The attestation is stored last, so that whoever finds it finds the parts.
  nats.store(results.subject(topic), attestation);
  return update_of(JobState::built, std::move(attestation));
}

std::optional<schema::PackedJob> JobRunner::fetch_inputs(NatsClient& nats,
                                                         const schema::FarmJobT& job) {
  schema::PackedJob packed{"", make_memory_file("kiln-pack")};
  for (const schema::Part& part : job.parts) {
    const auto bytes = fetch_input(nats, part);
    if (!bytes) return std::nullopt;
    &part == job.parts.data() ? append(packed.encoded, *bytes)
                              : write_all(packed.input_files.get(), *bytes);
  }
  seal(packed.input_files);
  return packed;
}

std::shared_ptr<const std::string> JobRunner::fetch_input(NatsClient& nats,
                                                          const schema::Part& part) {
  const auto digest = hash_cast<Digest>(part.hash());
  std::unique_lock lock(mutex_);
  if (auto kept = input_cache_.use(digest)) return kept->size() == part.size() ? kept : nullptr;
  lock.unlock();
  auto bytes = std::make_shared<std::string>();
  const auto sink = [&](std::string_view piece) { *bytes += piece; };
  if (fetch_part(nats, inputs, part, sink) != Fetched::whole) return nullptr;
  lock.lock();
  input_cache_.keep(digest, bytes, bytes->size());
  return bytes;
}

std::string JobRunner::publish(NatsClient& nats, const schema::FarmJobT& job,
                               const daemon::Build& build) const {
  schema::ManifestT manifest{{}, job.key, /*parts=*/{}, build.outcome.milliseconds, job.nonce};
  auto add = [&](std::string_view bytes) {
    store_part(nats, results, manifest.parts.emplace_back(cache::part_of(bytes)), bytes);
  };
  add(*build.result.trace);
  add(*build.result.report);
  for (const auto& output : build.result.outputs) add(Mapping::of_frozen(*output).bytes());
  return signer_.attest(manifest);
}

}  // namespace kiln::farm
