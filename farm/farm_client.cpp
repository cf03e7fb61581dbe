#include "farm/farm_client.hpp"

#include <set>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/random.hpp"
#include "farm/discovery.hpp"
#include "farm/parts.hpp"
#include "farm/polling.hpp"
#include "schema/job_generated.h"
#include "schema/reasons.hpp"

namespace kiln::farm {
namespace {

using namespace std::chrono_literals;
using daemon::Attempt;
using daemon::Provenance;
using schema::hash_cast;
using enum schema::Reason;

constexpr size_t max_remembered_parts = 100'000;

/// Thrown when the farm will not provide a result.
struct Declined {
  schema::Reason reason;
  std::string detail{};
};

/// Splits a job into its description and each input file, so that a common header is sent once.
std::vector<std::string_view> pieces_of(std::string_view job, std::string_view input_files) {
  std::vector<std::string_view> pieces{job};
  for (const auto* node : schema::items(schema::view<schema::SandboxJob>(job, "job").nodes())) {
    if (node->size() == 0 || node->size() > input_files.size()) continue;
    pieces.push_back(input_files.substr(0, node->size()));
    input_files.remove_prefix(node->size());
  }
  if (!input_files.empty()) pieces.push_back(input_files);
  return pieces;
}

bool shares_a_toolchain(Toolchains& own, const std::vector<schema::WorkerStateT>& workers) {
  std::map<std::string, std::set<std::string>> offered;  // Fingerprints, by compiler.
  for (const schema::WorkerStateT& worker : workers) {
    for (const auto& each : worker.toolchains) offered[each->compiler].insert(each->fingerprint);
  }
  return std::ranges::any_of(offered, [&](const auto& each) {
    return each.second.contains(own.fingerprint(each.first).value_or(""));
  });
}

}  // namespace

/// One attempt to get a job's result from the farm.
class FarmClient::Submission {
 public:
  Submission(FarmClient& host, const daemon::Task& task, const std::string& queue, int cancel,
             Attempt& attempt)
      : host_(host), task_(task), queue_(queue), cancel_(cancel), attempt_(attempt) {
    job_.nonce = random_number<uint64_t>();
  }

  /// Takes the stored result if it is usable, and otherwise marks it for a worker to replace.
  void fetch() {
    const auto stored = nats_.fetch_last(results, results.subject(topic_));
    if (stored && !take(stored->bytes, Provenance::fetched, task_.rejected_traces))
      job_.unwanted = hash_cast(Digest::of(stored->bytes));
  }

  void build() {
    // It listens first, so that a result is either stored by now or announced later.
    Subscription updates = nats_.subscribe(update_subject(topic_));
    fetch();
    if (attempt_.build) return;
    // Silence may be one frozen worker's, and is no reason to do without the rest.
    const auto worker = ping();
    if (worker && worker->has_no_responders())
      throw Declined{attempt_.refusal.empty() ? no_worker : bad_result};
    if (const std::lock_guard lock(host_.mutex_); host_.congested_.contains(queue_)) {
      if (!worker || worker->bytes != has_free_slot) throw Declined{queue_too_long};
      host_.congested_.erase(queue_);
    }
    submit(false);
    if (!take(await(updates), Provenance::joined, {})) throw Declined{bad_result, attempt_.refusal};
  }

 private:
  std::optional<NatsMessage> ping() { return nats_.ask(ping_subject(queue_), "", 250ms); }

  void check_cancelled() const {
    if (is_readable(cancel_)) throw Declined{cancelled};
  }

  void submit(bool resend) {
    const Mapping input_files = Mapping::of_frozen(task_.job->input_files);
    const std::vector<std::string_view> pieces = pieces_of(task_.job->encoded, input_files.bytes());
    if (pieces.size() > 20'000)
      throw Declined{inputs_not_sent, "they are too many for one message"};
    if (!fits(nats_, inputs, input_files.bytes().size()))
      throw Declined{inputs_not_sent, "they would take over an eighth of the farm's size"};
    job_.parts.clear();
    for (const std::string_view piece : pieces) {
      const schema::Part& part = job_.parts.emplace_back(cache::part_of(piece));
      const auto digest = hash_cast<Digest>(part.hash());
      if (!resend && host_.has_sent(digest)) continue;
      // Other jobs may be sending the same files, but never the same description.
      std::unique_lock sending(host_.sending_, std::defer_lock);
      if (job_.parts.size() > 1) sending.lock();
      if (!resend && host_.has_sent(digest)) continue;
      host_.connect();  // Throws if the lock's last holder found the servers gone.
      store_part(nats_, inputs, part, piece, [&] { check_cancelled(); });
      const std::lock_guard lock(host_.mutex_);
      if (host_.sent_.size() >= max_remembered_parts) host_.sent_.clear();
      host_.sent_.insert(digest);
    }
    enqueue();
  }

  void enqueue() {
    nats_.store(jobs.subject(queue_), schema::encode(job_));
    enqueued_ = Clock::now();
  }

  /// Whether a worker answers. If one has room and yet the job has not begun, the servers may have
  /// lost the job, so it is queued again. The lease keeps two copies from both being built.
  bool check_queue() {
    const auto worker = ping();
    if (!worker || worker->has_no_responders()) return false;
    if (worker->bytes == has_free_slot && Clock::now() - enqueued_ > 2 * lease_lifetime) enqueue();
    return true;
  }

  /// Waits for a worker to build the job, and returns the attestation.
  std::string await(Subscription& updates) {
    const Settings& settings = host_.settings_;
    const auto start = Clock::now();
    auto last_sign = start;  // Of life: from any worker at first, then from the one that builds.
    auto next_ping = start + 1s;
    bool begun = false;
    bool resent = false;
    for (;; check_cancelled()) {
      const auto received = updates.next(100ms);
      const auto now = Clock::now();
      if (now - start > settings.farm_queue_timeout + settings.sandbox_time_limit)
        throw Declined{worker_lost, "it ran past the time limit"};
      if (received) {
        if (!received->reply.empty()) nats_.send(received->reply, "");
        const auto update = schema::decode<schema::JobUpdate>(received->bytes, "job update");
        if (update.state == schema::JobState::built) return update.text;
        if (update.state == schema::JobState::failed) throw Declined{fails_on_worker, update.text};
        if (update.state == schema::JobState::lacks_inputs) {
          if (std::exchange(resent, true))
            throw Declined{inputs_not_sent, "the farm does not keep them"};
          submit(true);
        }
        begun = update.state == schema::JobState::building;
        last_sign = Clock::now();
      } else if (now - last_sign > settings.farm_timeout) {
        nats_.fetch_last(results, results.subject(topic_));  // Throws if the server is lost.
        throw Declined{worker_lost};
      } else if (!begun && now - start > settings.farm_queue_timeout) {
        const std::lock_guard lock(host_.mutex_);
        host_.congested_.insert(queue_);
        throw Declined{queue_too_long};
      } else if (!begun && now > next_ping) {
        if (check_queue()) last_sign = now;
        next_ping = Clock::now() + std::min<Duration>(1s, settings.farm_timeout / 10);
      }
    }
  }

  /// Verifies a result and puts it in the attempt, or returns false. It records a refusal, unless
  /// the caller has rejected the trace or the stream has merely dropped a part.
  bool take(const std::string& attestation, Provenance provenance,
            const std::vector<Digest>& rejected) try {
    const schema::ManifestT manifest = cache::verify(attestation, host_.keyring_);
    if (hash_cast<Digest>(manifest.key) != task_.key) fail("it is for another job");
    if (manifest.parts.size() < 2) schema::reject("manifest");
    if (std::ranges::count(rejected, hash_cast<Digest>(manifest.parts[0].hash())) != 0)
      return false;
    uint64_t room = host_.settings_.sandbox_file_size + max_frame_bytes;
    schema::OutcomeT outcome;
    outcome.milliseconds = manifest.milliseconds;
    std::vector<Fd> outputs;
    for (const schema::Part& part : manifest.parts) {
      if (part.size() > room) fail("it is larger than sandbox_file_size");
      room -= part.size();
      const size_t index = &part - manifest.parts.data();
      if (index >= 2) outputs.push_back(make_memory_file("kiln"));
      const Fetched fetched = fetch_part(nats_, results, part, [&](std::string_view piece) {
        check_cancelled();
        index >= 2 ? write_all(outputs.back().get(), piece)
                   : append(index == 0 ? outcome.trace : outcome.report, piece);
      });
      if (fetched == Fetched::missing && provenance == Provenance::fetched) return false;
      if (fetched != Fetched::whole) fail("a part of it is altered or cut short");
    }
    for (const Fd& output : outputs) seal(output);
    daemon::Build build = daemon::Build::check(std::move(outcome), std::move(outputs));
    if (build.failed) fail("it is a failure");
    build.provenance = manifest.job == job_.nonce ? Provenance::built : provenance;
    build.attestation = attestation;
    attempt_.build = std::move(build);
    return true;
  } catch (const NatsError&) {
    throw;
  } catch (const std::runtime_error& error) {
    attempt_.refusal = error.what();
    return false;
  }

  FarmClient& host_;
  const daemon::Task& task_;
  std::string queue_;
  std::string topic_ = topic_of(queue_, task_.key);
  int cancel_;
  Attempt& attempt_;
  NatsClient& nats_ = host_.connect();
  schema::FarmJobT job_{{}, hash_cast(task_.key)};
  Clock::time_point enqueued_;
};

FarmClient::FarmClient(const Settings& settings, const std::vector<std::string>& roots,
                       cache::Keyring keyring)
    : settings_(settings),
      membership_(Membership::load(settings.farm)),
      keyring_(std::move(keyring)),
      toolchains_(settings, roots) {
  skip_openssl_cleanup();
}

Attempt FarmClient::fetch(const daemon::Task& task, int cancel) {
  // A failure is left out, since build() will meet it again and report it.
  return {attempt(task, cancel, &Submission::fetch).build};
}

Attempt FarmClient::build(const daemon::Task& task, int cancel) {
  return attempt(task, cancel, &Submission::build);
}

Attempt FarmClient::attempt(const daemon::Task& task, int cancel, void (Submission::*step)()) {
  Attempt attempt;
  try {
    const auto* request =
        schema::view<schema::SandboxJob>(task.job->encoded, "job").job()->request();
    const auto fingerprint =
        toolchains_.fingerprint(std::string(schema::text(request->compiler())));
    if (!fingerprint) throw Declined{no_worker, "it is not among this machine's farm_compilers"};
    const std::string queue = queue_of(*fingerprint, schema::text(request->target()));
    (Submission(*this, task, queue, cancel, attempt).*step)();
  } catch (const Declined& declined) {
    attempt.reason = declined.reason;
    attempt.detail = declined.detail;
    attempt.is_final = declined.reason == fails_on_worker;
  } catch (const MissingStream& error) {
    attempt.reason = no_stream;
    attempt.detail = error.what();
  } catch (const NatsError& error) {
    const std::lock_guard lock(mutex_);
    retry_after_ = Clock::now() + settings_.farm_timeout;
    attempt.reason = no_server;
    attempt.detail = last_error_ = error.what();
  } catch (const std::runtime_error& error) {
    attempt.reason = bad_result;
    attempt.detail = error.what();
  }
  return attempt;
}

cache::Counters FarmClient::count_workers() try {
  NatsClient& nats = connect();
  for (const Stream& stream : {jobs, inputs, results}) nats.describe(stream);
  const WorkerList found = discover_workers(nats);
  const auto& workers = found.workers;
  if (!workers.empty() && !shares_a_toolchain(toolchains_, workers)) {
    fail(
        "no worker has any of this machine's toolchains: they need the same compilers, headers "
        "and version of Kiln");
  }
  cache::Counters counts{{"farm_workers", workers.size()}, {"farm_slots", 0}, {"farm_busy", 0}};
  for (const schema::WorkerStateT& worker : workers) {
    counts["farm_slots"] += worker.slots;
    counts["farm_busy"] += worker.busy;
  }
  return counts;
} catch (const Declined& declined) {
  fail(describe(declined.reason, declined.detail));
}

NatsClient& FarmClient::connect() {
  const std::lock_guard lock(mutex_);
  if (Clock::now() < retry_after_) throw Declined{no_server, last_error_};
  try {
    if (!nats_) nats_.emplace(membership_);
  } catch (const NatsError& error) {
    retry_after_ = Clock::now() + settings_.farm_timeout;
    throw Declined{no_server, last_error_ = error.what()};
  }
  return *nats_;
}

bool FarmClient::has_sent(const Digest& part) {
  const std::lock_guard lock(mutex_);
  return sent_.contains(part);
}

}  // namespace kiln::farm
