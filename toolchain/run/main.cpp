// kiln-run: everything that must not happen inside a caller's process.
//
// With no arguments it reads one Job from the socket that is its standard input, runs it, and
// answers with an Outcome. When that socket closes, it ends the compiler and cleans up.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "schema/codec.hpp"
#include "toolchain/environment.hpp"
#include "toolchain/reasons.hpp"
#include "toolchain/run/cuda.hpp"
#include "toolchain/run/supervisor.hpp"
#include "toolchain/trace/assemble.hpp"
#include "toolchain/trace/checker.hpp"
#include "toolchain/trace/recorder.hpp"

namespace kiln::toolchain {
namespace {

std::optional<Finished> run(const schema::JobT& job, Memo& memo, int cancel) {
  const Stage stage(job);
  Territory territory(stage);
  const Fd input = Pipe().reader;
  Recorder recorder(stage, territory, memo, input);
  const auto execution = supervise(
      stage.launch(), {job.tracer, [&](const Access& access) { recorder.observe(access); },
                       Duration(job.time_limit), input.get(), cancel,
                       job.terminal.empty() ? std::nullopt : std::optional(job.columns)});
  if (!execution) return std::nullopt;

  Recording recording = std::move(recorder).finish();
  Finished finished = conclude(stage, territory, *execution, recording.redirection);
  schema::OutcomeT& outcome = finished.outcome;
  if (!execution->traced) {
    mark_uncacheable(outcome, reasons::untraceable, "seccomp and ptrace are both refused");
  } else if (recording.objection && !finished.redirects) {  // A redirection is never wrong.
    mark_uncacheable(outcome, recording.objection->reason, recording.objection->detail);
  }
  if (outcome.reuse == schema::Reuse::cacheable) {
    outcome.trace = assemble_trace(recording.sightings, job.paths, search_path_in(job.environment),
                                   finished.printed ? job.terminal.c_str() : nullptr);
    // Twice, for the memo to learn first each part and then each sheaf, before the first hit.
    for (int pass = 0; pass < 2; ++pass) {
      Checker(memo, std::string(search_path_in(job.environment)), job.terminal)
          .difference(schema::view<schema::Trace>(outcome.trace, "trace"), job.paths);
    }
  }
  return finished;
}

void serve() {
  umask(umask(0) & 0077);  // The stage must be usable. The caller gives outputs their modes.
  Channel caller{Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3))};
  auto frame = caller.receive();
  if (!frame) return;
  const auto job = schema::decode<schema::Job>(frame->payload, "job");
  Memo memo = frame->descriptors.empty() ? Memo() : Memo(frame->descriptors.front());
  if (auto finished = run(job, memo, caller.socket().get())) {
    caller.send({schema::encode(finished->outcome), std::move(finished->outputs)});
  }
}

}  // namespace
}  // namespace kiln::toolchain

int main(int argc, char** argv) try {
  using namespace kiln::toolchain;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty()) {
    serve();
  } else if (arguments.front() == "--nvrtc") {
    // Tearing NVRTC down would take longer than many compiles.
    _exit(run_nvrtc(std::span(arguments).subspan(1)));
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
