// kiln-run: everything that must not happen inside a caller's process, or the daemon's.
//
// With no arguments it reads one RunRequest from the socket that is its standard input, and answers
// with a RunReply. With --in-place it does the same on another descriptor, since it has the
// caller's own. With --sandboxed it reads a PackedJob, and answers with an Outcome. When that
// socket closes, it ends the compiler and cleans up. With --resident it stays for more jobs.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "schema/codec.hpp"
#include "schema/run_generated.h"
#include "toolchain/package/pack_job.hpp"
#include "toolchain/package/run_packed_job.hpp"
#include "toolchain/precompile/precompiling_run.hpp"
#include "toolchain/resident/resident.hpp"
#include "toolchain/runner/nvrtc_and_gpus.hpp"
#include "toolchain/runner/run_protocol.hpp"

namespace kiln::toolchain {
namespace {

Frame answer_run_request(const Frame& frame, Channel& caller) {
  const auto request = schema::decode<schema::RunRequest>(frame.payload, "run request");
  auto stat_cache = frame.descriptors.empty() ? StatCache() : StatCache(frame.descriptors.front());
  const RunContext context{stat_cache, caller.socket().get(), std::nullopt,
                           [&](RunResult result) { caller.send(encode_reply(std::move(result))); }};
  // This keeps a staging area usable. The modes of a launcher's outputs need the caller's own
  // umask.
  if (!request.job->request->from_launcher) umask(umask(0) & 0077);
  Reason unshared{};
  try {
    if (request.capabilities) {
      schema::PackedJob packed = pack_job(*request.job, *request.capabilities, context);
      schema::RunReplyT reply;
      reply.sandbox_job = std::move(packed.encoded);
      Frame answer{schema::encode(reply)};
      answer.descriptors.push_back(std::move(packed.input_files));
      return answer;
    }
  } catch (const Unshareable& error) {
    unshared = error.reason;
  } catch (const std::runtime_error&) {
    unshared = Reason::cannot_be_sent;
  }
  if (request.residence != schema::Residence::none) {
    auto result = ask_resident(request, frame.descriptors, context.cancel);
    if (result) return encode_reply(*std::move(result));
  }
  const bool is_plain = request.header_folder.empty() || request.capabilities;
  RunResult result = is_plain ? run_job(*request.job, context)
                              : run_job_precompiling(*request.job, context, request.header_folder);
  result.outcome.unshared = unshared;
  return encode_reply(std::move(result));
}

Frame answer_packed_job(const Frame& frame, const SandboxLimits& limits, Channel& caller) {
  umask(0022);
  StatCache stat_cache = StatCache::in_sandbox(frame.descriptors.at(1));
  RunResult result = run_packed_job(frame.payload, frame.descriptors[0], limits, stat_cache,
                                    caller.socket().get());
  return {schema::encode(result.outcome), std::move(result.outputs)};
}

void serve(int socket, const std::function<Frame(const Frame&, Channel&)>& answer) try {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  Channel caller{Fd(socket)};
  if (const auto frame = caller.receive()) caller.send(answer(*frame, caller));
} catch (const Abandoned&) {
  return;
}

/// Standard error is the caller's, so trouble is not reported. The launcher does without kiln-run.
int serve_in_place(int socket) try {
  serve(socket, answer_run_request);
  return 0;
} catch (const std::exception&) {
  return 1;
}

}  // namespace
}  // namespace kiln::toolchain

int main(int argc, char** argv) try {
  using namespace kiln::toolchain;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty()) {
    serve(dup(STDIN_FILENO), answer_run_request);
  } else if (arguments.front() == "--in-place") {
    return serve_in_place(std::stoi(arguments.at(1)));
  } else if (arguments.front() == "--sandboxed") {
    const SandboxLimits limits = SandboxLimits::parse(std::span(arguments).subspan(1));
    serve(dup(STDIN_FILENO), [&](const auto& frame, auto& caller) {
      return answer_packed_job(frame, limits, caller);
    });
  } else if (arguments.front() == "--resident") {
    kiln::Channel callers{kiln::Fd(STDIN_FILENO)};
    serve_as_resident(callers, arguments.at(1));
  } else if (arguments.front() == "--serve-nvrtc") {
    kiln::Channel resident{kiln::Fd(STDIN_FILENO)};
    serve_nvrtc(arguments.at(1), resident);
  } else if (arguments.front() == "--nvrtc") {
    const std::string& library = arguments.at(1);
    // Tearing NVRTC down would take longer than many compiles.
    _exit(run_nvrtc(library, std::span(arguments).subspan(2)));
  } else if (arguments.front() == "--gpus") {
    print_gpus();
  } else {
    kiln::fail("kiln-run is libkiln's helper, and is not for direct use");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
