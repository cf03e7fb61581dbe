#include "toolchain/resident/nvrtc_process.hpp"

#include <poll.h>
#include <sys/wait.h>

#include <array>

#include "base/error.hpp"
#include "base/memory.hpp"
#include "base/process_table.hpp"
#include "base/socket.hpp"
#include "toolchain/runner/traced_run.hpp"
#include "toolchain/trace/tracer.hpp"

namespace kiln::toolchain {

void NvrtcProcess::start(const Launch& launch, const Supervision& supervision) {
  environment_ = launch.environment;
  Launch serving = launch;
  serving.arguments = {launch.program, "--serve-nvrtc", launch.arguments.at(2)};
  // This is the most that a precompiled header can hold. CUB's needs more than the default.
  set_variable(serving.environment, "NVRTC_PCH_HEAP_SIZE", concat(512 << 20));
  schema::JobT endless = supervision.job;
  endless.time_limit = 0;
  auto [near, far] = make_socket_pair();
  channel_.emplace(std::move(near));

  // The process's end of the socket closes with this thread.
  auto trace = [this, serving, endless, far = std::move(far)] {
    const Observer pass_on = [this](const Access& access) {
      const std::scoped_lock lock(mutex_);
      if (access.effect == Effect::started) pid_ = access.process;
      if (observer_ != nullptr) (*observer_)(access);
    };
    try {
      supervise(serving, {endless, far.get(), stop_.reader.get(), 0, -1, pass_on});
    } catch (const std::runtime_error&) {
      return;
    }
  };
  catch_signals({SIGCHLD});  // Or this thread would take the tracer's.
  observe_until_answer(supervision, [&] { tracer_ = std::jthread(std::move(trace)); });
  if (pid_ == 0) fail("NVRTC cannot be traced");
}

ProcessOutcome NvrtcProcess::run(const Launch& launch, const Supervision& supervision,
                                 const Fd* header) {
  if (launch.environment != environment_) fail("NVRTC was started with other variables");
  const auto start = std::chrono::steady_clock::now();
  const Fd out = make_memory_file("out");
  const Fd err = make_memory_file("err");
  Frame command{join(std::span(launch.arguments).subspan(3), std::string_view("\0", 1))};
  for (const Fd* file : {&out, &err, header}) {
    if (file != nullptr) command.descriptors.push_back(file->duplicate());
  }
  const std::string status =
      observe_until_answer(supervision, [&] { channel_.value().send(std::move(command)); });

  ProcessOutcome outcome;
  outcome.status = W_EXITCODE(std::stoi(status), 0);
  outcome.out = read_all(out.reopen());
  outcome.err = read_all(err.reopen());
  outcome.traced = true;
  outcome.duration = std::chrono::ceil<Duration>(std::chrono::steady_clock::now() - start);
  outcome.peak_memory = status_field(pid_, "VmHWM", 10) << 10;
  return outcome;
}

std::string NvrtcProcess::observe_until_answer(const Supervision& supervision,
                                               const std::function<void()>& ask) {
  const auto set_observer = [this](const Observer* observer) {
    const std::scoped_lock lock(mutex_);
    observer_ = observer;
  };
  set_observer(&supervision.observer);
  std::optional<Frame> answer;
  try {
    ask();
    Channel& process = channel_.value();
    std::array<pollfd, 2> watched{
        {{process.socket().get(), POLLIN, 0}, {supervision.cancel, POLLIN, 0}}};
    uninterrupted([&] { return poll(watched.data(), watched.size(), -1); });
    if (watched[1].revents != 0) throw Abandoned();
    answer = process.receive();
    if (!answer) fail("NVRTC has ended");
  } catch (const std::exception&) {
    // The caller is about to remove the directory that the process writes in.
    stop_.writer = Fd();
    tracer_ = {};
    throw;
  }
  set_observer(nullptr);
  return std::move(answer->payload);
}

}  // namespace kiln::toolchain
