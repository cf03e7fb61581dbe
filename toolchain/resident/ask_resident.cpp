#include <poll.h>
#include <sys/wait.h>

#include <array>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/socket.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/resident/resident.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::toolchain {
namespace {

/// A digest of all that a resident has inherited, and that the caller may have changed since.
std::string own_view(const schema::RunRequestT& request) {
  Hasher hasher;
  hasher.field('k', resident_key(request)).field('d', working_directory());
  for (const char* path : {".", "/", "/proc/self/ns/mnt", "/proc/self/ns/user"}) {
    const Stamp stamp = status_of(path).stamp;
    hasher.field('i', concat(stamp.device, ' ', stamp.inode));
  }
  for (const char* path : {"/proc/self/cgroup", "/proc/self/limits"})
    hasher.field('f', try_read_file(path).value_or(""));
  const std::string status = read_file("/proc/self/status");
  for (const std::string_view line : split(status, "\n")) {
    if (matches(split(line, ":").front(), "Uid Gid Groups CapEff NoNewPrivs Cpus_allowed"))
      hasher.field('s', line);
  }
  return hasher.finish().hex();
}

enum class State { idle, busy, unusable };

State state_of(Channel& resident, const std::string& view) {
  pollfd ready{resident.socket().get(), POLLIN, 0};
  if (poll(&ready, 1, 0) == 0) return State::busy;
  if ((ready.revents & POLLHUP) != 0) return State::unusable;
  return resident.receive().value_or(Frame()).payload == view ? State::idle : State::unusable;
}

RunResult timed_out(const schema::JobT& job) {
  const StagingArea staging(job);
  PathMap paths(staging);
  ProcessOutcome run;
  run.status = SIGKILL;
  run.timed_out = run.traced = true;
  run.duration = Duration(job.time_limit);
  Recording nothing;
  return make_result(paths, run, nothing);
}

/// Nothing if a fresh NVRTC is to run the job, or else what tells an adapter to use its own.
std::optional<RunResult> without_resident(const schema::RunRequestT& request) {
  if (request.residence != schema::Residence::only_precompiled) return std::nullopt;
  RunResult result;
  result.outcome.reuse = schema::Reuse::interrupted;
  return result;
}

std::optional<RunResult> exchange(Channel& resident, const schema::RunRequestT& request,
                                  const Fd& stat_cache, int cancel) try {
  auto [near, far] = make_socket_pair();
  Frame frame{schema::encode(request)};
  frame.descriptors.push_back(stat_cache.duplicate());
  frame.descriptors.push_back(std::move(far));
  resident.send(std::move(frame));

  const uint64_t limit = request.job->time_limit;
  const int timeout = limit == 0 || limit > INT_MAX ? -1 : static_cast<int>(limit);
  std::array<pollfd, 2> watched{{{near.get(), POLLIN, 0}, {cancel, POLLIN, 0}}};
  if (uninterrupted([&] { return poll(watched.data(), watched.size(), timeout); }) == 0)
    return timed_out(*request.job);
  if (watched[1].revents != 0) throw Abandoned();
  Channel reply(std::move(near));
  return std::get<RunResult>(receive_reply(reply));
} catch (const std::runtime_error&) {
  return without_resident(request);
}

std::optional<RunResult> ask_new_resident(const schema::RunRequestT& request, const Fd& stat_cache,
                                          const std::string& view, int cancel) {
  const std::string program = find_own_program("libexec/kiln/kiln-run");
  // Unless it is kept, it ends when the channel closes, and is reaped. A fresh NVRTC's supervisor
  // would take it for one of the compiler's.
  std::optional<Child> child;
  auto [near, far] = make_socket_pair();
  Channel resident(std::move(near));
  child.emplace(Launch{.program = program,
                       .arguments = {program, "--resident", view},
                       .descriptors = {far.get(), -1, -1}});
  far = Fd();
  if (!resident.receive()) fail("the resident has not started");
  auto result = exchange(resident, request, stat_cache, cancel);
  if (!result) return std::nullopt;
  result->new_resident = {child->pid(), resident.socket().duplicate()};
  child->detach();
  return result;
}

}  // namespace

std::optional<RunResult> ask_resident(const schema::RunRequestT& request, std::span<const Fd> lent,
                                      int cancel) try {
  // Under a limit, what a resident keeps could be what makes a compile fail.
  if (lent.empty() || has_resource_limit()) return without_resident(request);
  const std::string view = own_view(request);
  if (lent.size() > 1) {
    Channel resident(lent[1].duplicate());
    const State state = state_of(resident, view);
    if (state == State::busy) return without_resident(request);
    if (state == State::idle) return exchange(resident, request, lent[0], cancel);
  }
  return ask_new_resident(request, lent[0], view, cancel);
} catch (const std::runtime_error&) {
  return without_resident(request);
}

}  // namespace kiln::toolchain
