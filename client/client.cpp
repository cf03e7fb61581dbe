#include <sys/eventfd.h>
#include <unistd.h>

#include <thread>

#include <kiln/client.hpp>

#include "base/error.hpp"
#include "base/process.hpp"
#include "client/batch.hpp"
#include "client/request.hpp"
#include "client/result.hpp"
#include "client/tally.hpp"

namespace kiln {
namespace {

/// Requests, turned into commands on the calling thread and ready to run on any.
class Order {
 public:
  Order(client::Pool& pool, std::span<const Request> requests)
      : pool_(pool), requests_(requests), early_(requests.size()) {
    client::Translator translator(pool);
    commands_.reserve(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) {
      try {
        commands_.push_back(translator.translate(requests[i]));
        positions_.push_back(i);
      } catch (const Error&) {
        throw;
      } catch (const std::runtime_error& error) {
        early_[i] = ResultMaker::make_failure(requests[i], error.what());
      }
    }
  }

  [[nodiscard]] std::vector<Result> run(int cancel = -1) const {
    std::vector<std::optional<Result>> slots = early_;
    auto deliver = [&](size_t command, client::Completion completion) {
      client::add_to_tally(completion.origin, completion.saved);
      const size_t position = positions_[command];
      slots[position] = ResultMaker::make(requests_[position], commands_[command],
                                          std::move(completion), pool_.settings());
    };
    client::as_public([&] { client::run_batch(pool_, commands_, deliver, cancel); });
    std::vector<Result> results;
    results.reserve(slots.size());
    for (std::optional<Result>& slot : slots) results.push_back(*std::move(slot));
    return results;
  }

 private:
  client::Pool& pool_;
  std::span<const Request> requests_;
  std::vector<std::optional<Result>> early_;  ///< Failures that need no compiler.
  std::vector<toolchain::Command> commands_;
  std::vector<size_t> positions_;  ///< Of each command's request.
};

}  // namespace

struct Client::State : client::Pool {
  using Pool::Pool;
};

Client::Client(const std::vector<Setting>& settings) {
  NamedValues overrides;
  for (const auto& [name, value] : settings) overrides.emplace_back(name, value);
  state_ = client::as_public([&] { return std::make_shared<State>(Settings::load(overrides)); });
}

Result Client::compile(const Request& request) const { return compile_all({&request, 1}).front(); }

std::vector<Result> Client::compile_all(std::span<const Request> requests) const {
  return Order(*state_, requests).run();
}

struct Pending::State {
  struct Answer {
    std::optional<Result> result;
    std::exception_ptr error;
  };

  State(std::shared_ptr<client::Pool> shared_pool, Request wanted)
      : pool(std::move(shared_pool)), request(std::move(wanted)), order(*pool, {&request, 1}) {
    if (!cancel) fail_errno("cannot start a request");
    const BlockedSignals inherited;  // The host's signals are for the host's threads.
    thread = std::make_unique<std::thread>([this] { work(cancel.get()); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    if (process == getpid()) eventfd_write(cancel.get(), 1);
    join();
    delete answer.load();
  }

  void work(int cancelled_by) {
    auto fresh = std::make_unique<Answer>();
    try {
      fresh->result = order.run(cancelled_by).front();
    } catch (...) {
      fresh->error = std::current_exception();
    }
    answer = fresh.release();
  }

  /// In a forked child the thread does not exist, and its handle must not be touched.
  void join() {
    if (process != getpid()) std::ignore = thread.release();
    if (thread) std::exchange(thread, nullptr)->join();
  }

  std::shared_ptr<client::Pool> pool;
  Request request;
  Order order;
  pid_t process = getpid();
  Fd cancel{eventfd(0, EFD_CLOEXEC)};
  std::atomic<const Answer*> answer = nullptr;  ///< Whole or absent, whenever a fork happens.
  std::unique_ptr<std::thread> thread;
};

Pending Client::compile_async(Request request) const {
  return Pending(client::as_public(
      [&] { return std::make_unique<Pending::State>(state_, std::move(request)); }));
}

Pending::Pending(std::unique_ptr<State> state) : state_(std::move(state)) {}
Pending::Pending(Pending&&) noexcept = default;
Pending& Pending::operator=(Pending&&) noexcept = default;
Pending::~Pending() = default;

bool Pending::ready() const { return state_->answer != nullptr; }

Result Pending::get() {
  state_->join();
  if (!ready()) state_->work(-1);
  const State::Answer& answer = *state_->answer;
  if (answer.error) std::rethrow_exception(answer.error);
  return *answer.result;
}

}  // namespace kiln
