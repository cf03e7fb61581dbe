#include "toolchain/runner/outcome.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/digest.hpp"
#include "base/files.hpp"
#include "base/machine.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/frameworks.hpp"
#include "toolchain/explain/diagnostics.hpp"
#include "toolchain/runner/output_gatherer.hpp"

namespace kiln::toolchain {
namespace {

using schema::Reuse;

/// Identifies a failure. It skips temporary files' random names, which a linker's messages repeat.
Digest fingerprint(const schema::ReportT& report) {
  Hasher hasher;
  hasher.field('s', concat(report.status)).field('o', report.out);
  const std::string temporary = placeholder_text(tmp_placeholder);
  std::string_view rest = report.err;
  for (size_t at = 0; (at = rest.find(temporary)) != std::string_view::npos;) {
    hasher.field('e', rest.substr(0, at));
    rest.remove_prefix(std::min(rest.find_first_of(" :'\"(\n", at), rest.size()));
  }
  return hasher.field('e', rest).finish();
}

/// Whether a signal killed a process. SIGPIPE and a successful script's SIGTERM are routine.
bool lost_process(const ProcessOutcome& run) {
  return std::ranges::any_of(run.fatal_signals, [&](int number) {
    return number != SIGPIPE && (number != SIGTERM || run.status != 0);
  });
}

/// The first reason not to cache an outcome is the one that stays.
void set_reuse(schema::OutcomeT& outcome, Reuse reuse, Reason reason, std::string detail = "") {
  if (outcome.reuse != Reuse::cacheable) return;
  outcome.reuse = reuse;
  outcome.reason = reason;
  outcome.detail = std::move(detail);
}

void classify_ending(const StagingArea& staging, const ProcessOutcome& run,
                     schema::OutcomeT& outcome) {
  auto dont_cache = [&](Reason reason) { set_reuse(outcome, Reuse::uncacheable, reason); };
  if (run.timed_out) {
    set_reuse(outcome, Reuse::timed_out, Reason::time_limit,
              format_duration(Duration(staging.job().time_limit)));
  } else if (run.out_of_memory) {
    set_reuse(outcome, Reuse::interrupted, Reason::memory_limit);
  } else if (WIFSIGNALED(run.status)) {
    set_reuse(outcome, Reuse::interrupted, Reason::signalled, strsignal(WTERMSIG(run.status)));
  } else if (run.was_signalled) {
    set_reuse(outcome, Reuse::interrupted, Reason::signalled);
  } else if (run.status != 0 && (WEXITSTATUS(run.status) >= 126 || lost_process(run) ||
                                 run.faulted || run.lost_output || is_machine_failure(run.err) ||
                                 is_nearly_full(staging.temporary_directory()) ||
                                 (!staging.has_fixed_names() && says_command_too_long(run.err)))) {
    set_reuse(outcome, Reuse::interrupted, Reason::crashed);
  } else if (run.status != 0 && has_resource_limit()) {
    dont_cache(Reason::fails_under_limit);
  } else if (lost_process(run) || run.lost_output) {  // A script may have gone on without it.
    dont_cache(Reason::process_killed);
  } else if (run.left_running) {
    dont_cache(Reason::leaves_process);
  } else if (run.truncated) {
    dont_cache(Reason::prints_too_much);
  }
}

/// An old or unusual compiler may not know the options that fix names, and the staging area's paths
/// can make a command too long.
bool fails_by_staging(const StagingArea& staging, const ProcessOutcome& run) {
  return run.status != 0 && staging.has_fixed_names() &&
         (says_command_too_long(run.err) || contains(run.err, "-prefix-map") ||
          contains(run.err, "canonical-system-headers"));
}

/// A configure script's test is as likely to fail as to pass, and is not run twice in one build.
bool is_probe(const schema::JobT& job) {
  return !job.wrapper && std::ranges::any_of(job.request->inputs, [&](const auto& input) {
    return is_configure_probe(absolute_path(expand(input->path, job.paths)));
  });
}

RunResult make_redirect(schema::OutcomeT outcome, schema::Redirect kind, Reason reason = {}) {
  schema::ReportT report;
  report.redirect = kind;
  report.reason = reason;
  outcome.report = schema::encode(report);
  return {.outcome = std::move(outcome), .outputs = {}};
}

}  // namespace

bool has_succeeded(const RunResult& result) {
  return schema::view<schema::Report>(result.outcome.report, "report").status() == 0;
}

bool is_clean(const RunResult& result) {
  const auto& report = schema::view<schema::Report>(result.outcome.report, "report");
  return result.outcome.reuse == schema::Reuse::cacheable && report.status() == 0 &&
         report.redirect() == schema::Redirect::none && schema::text(report.err()).empty();
}

bool has_resource_limit() {
  return threads_are_scarce() ||
         std::ranges::any_of(
             std::array{RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE}, [](auto resource) {
               rlimit limit{};
               return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
             });
}

RunResult make_result(PathMap& paths, const ProcessOutcome& run, Recording& recording) {
  const StagingArea& staging = paths.staging();
  RunResult result;
  schema::OutcomeT& outcome = result.outcome;
  result.is_early = run.left_running && staging.is_in_place() && !run.was_signalled;
  outcome.milliseconds = run.duration.count();
  outcome.peak_memory = run.peak_memory;
  const bool may_hide_kill = !run.traced && is_machine_failure(run.err);  // Only its log can tell.
  outcome.killed = run.status != 0 && (run.fatal_signals.contains(SIGKILL) || may_hide_kill);
  classify_ending(staging, run, outcome);

  schema::ReportT report;
  report.signal = WIFSIGNALED(run.status) ? WTERMSIG(run.status) : 0;
  report.status = report.signal != 0 ? 128 + report.signal : WEXITSTATUS(run.status);
  const bool can_store = outcome.reuse == Reuse::cacheable && !recording.uncacheable;
  if (can_store || !relays_output(staging.job())) {
    gather_streams(run.out, run.err, paths, report);
    result.outputs = gather_outputs(recording, paths, report);
  }
  const bool is_ended = report.signal != 0 || run.was_signalled;
  // A redirect is always safe to cache.
  if (recording.has_conflict && !result.is_early && !is_ended)
    return make_redirect(std::move(outcome), schema::Redirect::bare_compiler, Reason::untraceable);
  if (staging.has_fixed_names() && !result.is_early && !is_ended &&
      (paths.needs_exact_paths() || fails_by_staging(staging, run)))
    return make_redirect(std::move(outcome), schema::Redirect::exact_paths);
  if (const auto& cause = recording.uncacheable)
    set_reuse(outcome, Reuse::uncacheable, cause->reason, cause->detail);
  if (report.status != 0) outcome.failure = schema::hash_cast(fingerprint(report));
  outcome.is_certain = report.status != 0 && is_probe(staging.job());
  outcome.report = schema::encode(report);
  return result;
}

schema::OutcomeT make_lasting_redirect() {
  schema::OutcomeT outcome = make_redirect({}, schema::Redirect::exact_paths).outcome;
  flatbuffers::FlatBufferBuilder builder;
  const std::vector<flatbuffers::Offset<schema::Fact>> facts;
  const std::vector<flatbuffers::Offset<schema::MissingPaths>> missing;
  const std::vector<schema::FileAlias> aliases;
  const std::vector<flatbuffers::Offset<schema::Program>> programs;
  const schema::Hash none;
  builder.Finish(schema::CreateTraceDirect(builder, &facts, &missing, &aliases, &none, &programs));
  outcome.trace = schema::finished_bytes(builder);
  return outcome;
}

RunResult make_untraced_redirect() {
  schema::OutcomeT outcome;
  set_reuse(outcome, Reuse::uncacheable, Reason::untraceable);
  return make_redirect(std::move(outcome), schema::Redirect::bare_compiler, Reason::untraceable);
}

RunResult run_directly(const schema::JobT& job, std::string cause) {
  const StagingArea staging(job);
  const Fd out = make_memory_file("out");
  const Fd err = make_memory_file("err");
  Launch launch = staging.launch();
  launch.descriptors = {-1, out.get(), err.get()};
  ProcessOutcome run;
  Child compiler(launch);
  run.timed_out = job.time_limit != 0 && !compiler.ends_within(job.time_limit);
  if (run.timed_out) kill(-compiler.pid(), SIGKILL);
  // If the host reaps children itself there is no status, so the run is judged by its output.
  run.status = std::max(compiler.wait(), 0);
  if (WIFSIGNALED(run.status) && !run.timed_out) run.fatal_signals = {WTERMSIG(run.status)};
  run.out = read_all(out.reopen());
  run.err = read_all(err.reopen());
  PathMap paths(staging);
  Recording recording;
  recording.dont_cache(Reason::untraceable, std::move(cause));
  return make_result(paths, run, recording);
}

}  // namespace kiln::toolchain
