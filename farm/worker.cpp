#include "farm/worker.hpp"

#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <future>
#include <list>
#include <set>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "daemon/log.hpp"
#include "daemon/systemd.hpp"
#include "farm/job_runner.hpp"
#include "farm/polling.hpp"
#include "farm/toolchains.hpp"
#include "toolchain/key/target.hpp"

namespace kiln::farm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using daemon::Level;
using daemon::log;
using Fingerprints = std::map<std::string, std::string>;  ///< By compiler.

constexpr Duration check_interval = 2s;

/// Answers each request that comes to a subscription, for as long as the thread lives.
std::jthread keep_answering(NatsClient& nats, Subscription requests,
                            std::function<std::string()> answer) {
  return repeat_every(0ms, [&nats, requests, answer = std::move(answer)]() mutable {
    const auto request = requests.next(200ms);
    if (request && !request->reply.empty()) nats.send(request->reply, answer());
  });
}

/// Stops the threads together, which is quicker than one by one.
void stop_all(std::vector<std::jthread>& threads) {
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();
}

/// A worker's time with one set of toolchains.
///
/// While it has a free slot, a thread for each of its queues waits for a job. So it may be sent one
/// just as it fills up, and then hands that straight back. While the servers lack something that a
/// build needs, it takes no jobs and answers no pings, so that hosts build for themselves at once.
class WorkerSession {
 public:
  WorkerSession(const Membership& membership, JobRunner& runner, const Fingerprints& fingerprints,
                uint64_t slots)
      : nats_(membership), runner_(runner), slots_(slots) {
    state_.name = membership.name;
    std::array<char, 256> machine{};
    gethostname(machine.data(), machine.size() - 1);
    state_.machine = machine.data();
    state_.slots = slots;
    for (const auto& [compiler, fingerprint] : fingerprints) {
      auto& toolchain = state_.toolchains.emplace_back(std::make_unique<schema::ToolchainT>());
      toolchain->compiler = compiler;
      toolchain->fingerprint = fingerprint;
      queues_.insert(queue_of(fingerprint, ""));
      queues_.insert(queue_of(fingerprint, toolchain::native_processor()));
    }
    check_servers();
    discovery_answerer_ =
        keep_answering(nats_, nats_.subscribe(discovery_subject), [this] { return describe(); });
  }
  ~WorkerSession() {
    wind_down();
    cancel_.writer = Fd();
  }

  [[nodiscard]] bool is_busy() const { return busy_ != 0; }
  [[nodiscard]] bool is_winding_down() const { return winding_down_; }

  /// Takes no more jobs.
  void wind_down() {
    winding_down_ = true;
    discovery_answerer_.request_stop();
    stop_taking_jobs();
  }

  /// If a check is due: takes jobs if the servers have every stream, and otherwise stops.
  void check_servers() {
    if (winding_down_ || (Clock::now() < next_check_ && !queue_is_lost_)) return;
    std::string problem;
    try {
      nats_.describe(jobs);
      // A worker may read these streams, but may not ask for the state of all of them.
      for (const Stream& stream : {leases, inputs, results})
        nats_.fetch_last(stream, stream.subject("none"));
      if (fetchers_.empty() || queue_is_lost_) open_queues();
      if (ping_answerers_.empty()) start_answering_pings();
    } catch (const NatsError& error) {
      problem = error.what();
    }
    report(problem);  // Stopping takes a while, during which the worker must not seem sound.
    if (!problem.empty()) stop_taking_jobs();
    next_check_ = Clock::now() + (problem.empty() ? check_interval : heartbeat);
  }

 private:
  void report(const std::string& problem) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(problem_, problem) != problem && !problem.empty())
      log(Level::warning, problem, ". Trying again");
  }

  /// The answer to discovery.
  std::string describe() {
    const std::lock_guard lock(mutex_);
    state_.busy = busy_;
    state_.compiles = runner_.compiles();
    if (problem_.empty()) return schema::encode(state_);
    return concat(problem_prefix, "the worker ", state_.name, " on ", state_.machine,
                  " cannot build: ", problem_);
  }

  void open_queues() {
    stop_all(fetchers_);
    queue_is_lost_ = false;
    for (const std::string& name : queues_)
      fetchers_.emplace_back(
          std::bind_front(&WorkerSession::fetch_jobs, this, nats_.open_queue(name)));
  }

  void start_answering_pings() {
    const auto answer = [this] {
      return std::string(busy_ < slots_ ? has_free_slot : has_no_free_slot);
    };
    for (const std::string& queue : queues_)
      ping_answerers_.push_back(
          keep_answering(nats_, nats_.subscribe(ping_subject(queue), true), answer));
    log(Level::info, "Kiln " KILN_VERSION " works for the farm, with ", slots_, " slots and ",
        state_.toolchains.size(), " toolchains");
  }

  void stop_taking_jobs() {
    stop_all(fetchers_);
    stop_all(ping_answerers_);
    queue_is_lost_ = false;
  }

  void fetch_jobs(const JobQueue& queue, const std::stop_token& stop) try {
    std::unique_lock lock(mutex_);
    while (slot_freed_.wait(lock, stop, [&] { return busy_ < slots_; }) && !stop.stop_requested()) {
      lock.unlock();
      const std::optional<Delivery> job = queue.fetch(check_interval, stop);
      lock.lock();
      if (job) start_build(queue.name, *job);
    }
  } catch (const std::runtime_error& error) {
    log(Level::debug, error.what());
    queue_is_lost_ = true;
  }

  /// The caller holds mutex_.
  void start_build(const std::string& queue, const Delivery& job) {
    if (busy_ >= slots_) return job.acknowledge(Delivery::Ack::retry);
    builds_.remove_if([](auto& build) { return build.wait_for(0s) == std::future_status::ready; });
    builds_.push_back(std::async(std::launch::async, [this, queue, job] {
      try {
        runner_.run_job(nats_, queue, job, cancel_.reader.get());
      } catch (const std::exception& error) {
        log(Level::warning, "a job is left for another try: ", error.what());
      }
      const std::lock_guard lock(mutex_);
      --busy_;
      slot_freed_.notify_all();
    }));
    ++busy_;
  }

  NatsClient nats_;
  JobRunner& runner_;
  uint64_t slots_;
  std::set<std::string> queues_;
  Pipe cancel_;
  bool winding_down_ = false;
  Clock::time_point next_check_;
  std::atomic<bool> queue_is_lost_ = false;
  std::mutex mutex_;  ///< Held to change the members down to builds_.
  schema::WorkerStateT state_;
  std::string problem_;  ///< Why it takes no jobs, if it does not.
  std::atomic<uint64_t> busy_ = 0;
  std::condition_variable_any slot_freed_;
  std::list<std::future<void>> builds_;
  std::vector<std::jthread> fetchers_;
  std::vector<std::jthread> ping_answerers_;
  std::jthread discovery_answerer_;
};

/// Zero if none of the signals comes within `timeout`, which must be under a second.
int await_signal(const sigset_t& signals, std::chrono::nanoseconds timeout) {
  const timespec limit{0, timeout.count()};
  return std::max(sigtimedwait(&signals, nullptr, &limit), 0);
}

}  // namespace

void work(const Settings& settings) {
  skip_openssl_cleanup();
  if (settings.farm.empty())
    fail("a worker needs the setting farm: its directory from kiln farm init");
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const Membership membership = Membership::load(settings.farm);
  JobRunner runner(settings);
  Toolchains toolchains(settings, runner.roots());
  Fingerprints fingerprints = toolchains.fingerprints();
  if (fingerprints.empty()) fail("there is no working compiler within the toolchain roots");
  const uint64_t slots = settings.jobs != 0 ? settings.jobs : Allocation::own().processors;
  daemon::notify_manager("READY=1");

  std::optional<WorkerSession> session;
  std::string last_error;
  int signal = 0;
  for (auto next_check = Clock::now(); signal == 0;
       signal = await_signal(signals, session ? 100ms : 900ms)) {
    if (Clock::now() >= next_check) {
      next_check = Clock::now() + 5s;
      daemon::notify_manager("WATCHDOG=1");
      const Fingerprints before = std::exchange(fingerprints, toolchains.fingerprints());
      if (session && fingerprints != before) session->wind_down();
    }
    if (session && session->is_winding_down() && !session->is_busy()) session.reset();
    try {
      if (!session) session.emplace(membership, runner, fingerprints, slots);
      last_error.clear();
      session->check_servers();
    } catch (const NatsError& error) {
      if (std::exchange(last_error, error.what()) != last_error)
        log(Level::warning, last_error, ". Trying again");
    }
  }
  daemon::notify_manager("STOPPING=1");
  if (!session) return;
  session->wind_down();
  const auto deadline = Clock::now() + (signal == SIGTERM ? settings.drain_timeout : 0s);
  while (session->is_busy() && Clock::now() < deadline) {
    if (await_signal(signals, 100ms) != 0) break;
  }
}

}  // namespace kiln::farm
