#include "toolchain/run/traced_run.hpp"

#include "schema/codec.hpp"
#include "toolchain/environment.hpp"
#include "toolchain/reasons.hpp"
#include "toolchain/run/supervisor.hpp"
#include "toolchain/trace/assemble.hpp"
#include "toolchain/trace/checker.hpp"

namespace kiln::toolchain {
namespace {

struct TracedRun {
  TracedRun(const schema::JobT& job, const Surroundings& surroundings)
      : stage(job, surroundings.memory_limit.has_value()), territory(stage) {
    const Fd input = Pipe().reader;
    Recorder recorder(stage, territory, surroundings.memo, input);
    auto ended = supervise(stage.launch(),
                           {job.tracer, [&](const Access& access) { recorder.observe(access); },
                            Duration(job.time_limit), input.get(), surroundings.cancel,
                            job.terminal.empty() ? std::nullopt : std::optional(job.columns),
                            surroundings.memory_limit.value_or(0)});
    if (!ended) throw Abandoned();
    execution = *std::move(ended);
    recording = std::move(recorder).finish();
  }

  const Stage stage;
  Territory territory;
  Execution execution;
  Recording recording;
};

}  // namespace

Finished run_job(const schema::JobT& job, const Surroundings& surroundings) {
  const TracedRun run(job, surroundings);
  const Recording& recording = run.recording;
  Finished finished = conclude(run.stage, run.territory, run.execution, recording.redirection);
  schema::OutcomeT& outcome = finished.outcome;
  if (!run.execution.traced) {
    mark_uncacheable(outcome, reasons::untraceable, "seccomp and ptrace are both refused");
  } else if (recording.objection && !finished.redirects) {  // A redirection is never wrong.
    mark_uncacheable(outcome, recording.objection->reason, recording.objection->detail);
  }
  if (outcome.reuse != schema::Reuse::cacheable) return finished;

  const std::string search_path(search_path_in(job.environment));
  outcome.trace = assemble_trace(recording.sightings, job.paths, search_path,
                                 finished.printed ? job.terminal.c_str() : nullptr);
  // Twice, for the memo to learn first each part and then each sheaf, before the first hit.
  for (int pass = 0; pass < 2 && !surroundings.memory_limit; ++pass) {
    Checker(surroundings.memo, search_path, job.terminal)
        .difference(schema::view<schema::Trace>(outcome.trace, "trace"), job.paths);
  }
  return finished;
}

Rehearsal rehearse(const schema::JobT& job, const Surroundings& surroundings) {
  TracedRun run(job, surroundings);
  return {std::move(run.recording), run.execution.traced && run.execution.status == 0};
}

}  // namespace kiln::toolchain
