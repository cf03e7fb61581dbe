#include "client/build/runner.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.hpp"
#include "base/machine.hpp"
#include "toolchain/runner/scratch_directory.hpp"

namespace kiln::client {
namespace {

/// Whether a reader, such as a pager, has stopped taking what this process prints.
bool has_full_stream() {
  std::array<pollfd, 2> streams{{{STDOUT_FILENO, POLLOUT, 0}, {STDERR_FILENO, POLLOUT, 0}}};
  return poll(streams.data(), streams.size(), 0) < std::ssize(streams);
}

}  // namespace

schema::Tracer tracer_for(TracerChoice choice) {
  if (choice == TracerChoice::automatic) return schema::Tracer::any;
  return choice == TracerChoice::seccomp ? schema::Tracer::seccomp : schema::Tracer::ptrace;
}

Runner::Runner(schema::RunRequestT request, std::optional<Lease> lease, const Fd* stat_cache,
               ResidentPool* residents)
    : request_(std::move(request)), lease_(std::move(lease)), residents_(residents) {
  if (request_.residence != schema::Residence::none)
    resident_ = residents_->borrow(toolchain::resident_key(request_));
  try {
    require_spare_threads();
    // The far end is closed again before any fork can copy it, or its closing would go unnoticed.
    channel_.emplace([this] { return toolchain::start_runner(child_, *request_.job); });
    if (request_.job->streams) signals_.emplace(child_->pid());
    monitor_.emplace(child_->pid(), checks_per_timeout);
    if (resident_) monitor_->add_tree(resident_->process);
    toolchain::send_run_request(*channel_, request_, stat_cache,
                                resident_ ? &resident_->channel.socket() : nullptr);
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
}

std::optional<bool> Runner::check_progress(const std::vector<ProcessStatus>& processes) {
  using State = ProgressMonitor::State;
  State state = channel_ ? monitor_->look(processes) : State::working;
  if (state == State::idle && request_.job->streams && has_full_stream())
    state = State::descendant_stopped;
  if (state == State::root_stopped || (resident_ && state == State::descendant_stopped))
    kill(child_->pid(), SIGKILL);
  if (!lease_ || state <= reported_) return std::nullopt;
  const bool is_stopped = (reported_ = state) != State::idle;
  lease_->yield(is_stopped);
  return is_stopped;
}

std::variant<toolchain::RunResult, schema::PackedJob> Runner::collect() {
  if (!channel_ && request_.job->request->from_launcher) return toolchain::make_untraced_redirect();
  try {
    if (channel_) return receive();
  } catch (const std::runtime_error& error) {
    give_up(error);
  }
  if (request_.job->request->from_launcher) fail(trouble_);
  const auto heartbeat = lease_ ? lease_->hold() : nullptr;
  return toolchain::run_directly(*request_.job, trouble_);
}

std::variant<toolchain::RunResult, schema::PackedJob> Runner::receive() {
  auto reply = toolchain::receive_reply(channel_.value());
  auto* result = std::get_if<toolchain::RunResult>(&reply);
  if (result != nullptr && result->new_resident.socket) {
    auto& [process, socket] = result->new_resident;
    resident_ = std::make_unique<ResidentHandle>(toolchain::resident_key(request_), process,
                                                 std::move(socket));
  }
  if (resident_) residents_->give_back(std::move(resident_));
  if (signals_ && result != nullptr && !result->outcome.killed) signals_->set_answered();
  // kiln-run stays for as long as a process that the compiler has left running in place.
  if (result != nullptr && result->is_early) {
    signals_.reset();
    child_.value().detach();
    child_.reset();
  }
  return reply;
}

// kiln-run ends the compiler and removes its files when its socket closes, unless it is stopped.
void Runner::end_process() {
  signals_.reset();
  channel_.reset();
  if (child_ && !child_->ends_within(100)) {
    kill(child_->pid(), SIGCONT);
    if (!child_->ends_within(5000)) kill(child_->pid(), SIGKILL);
  }
  child_.reset();
}

void Runner::give_up(const std::exception& error) {
  resident_.reset();
  end_process();
  toolchain::sweep_scratch_directories();
  trouble_ = error.what();
}

}  // namespace kiln::client
