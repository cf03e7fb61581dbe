#include "toolchain/run/outcome.hpp"

#include <sys/statvfs.h>
#include <sys/wait.h>

#include <cstring>

#include "base/digest.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/diagnostics.hpp"
#include "toolchain/trace/inspector.hpp"

namespace kiln::toolchain {
namespace {

using schema::Reuse;

bool is_nearly_full(const std::string& directory) {
  struct statvfs space{};
  if (statvfs(directory.c_str(), &space) != 0) return true;
  return (space.f_blocks != 0 && space.f_bavail * space.f_frsize < (uint64_t{16} << 20)) ||
         (space.f_files != 0 && space.f_favail < 64);
}

/// Temporary files have random names, which a linker's messages repeat.
Digest fingerprint(const schema::ReportT& report) {
  Hasher hasher;
  hasher.field('s', concat(report.status)).field('o', report.out);
  const std::string temporary = mark(temporary_place);
  std::string_view rest = report.err;
  for (size_t at = 0; (at = rest.find(temporary)) != std::string_view::npos;) {
    hasher.field('e', rest.substr(0, at));
    rest.remove_prefix(std::min(rest.find_first_of(" :'\"(\n", at), rest.size()));
  }
  return hasher.field('e', rest).finish();
}

void judge(const Stage& stage, const Execution& execution, schema::OutcomeT& outcome) {
  if (execution.timed_out) {
    outcome.reuse = Reuse::timed_out;
    outcome.reason = "the compiler ran past the time limit";
    outcome.detail = format_duration(Duration(stage.job().time_limit));
  } else if (WIFSIGNALED(execution.status)) {
    outcome.reuse = Reuse::interrupted;
    outcome.reason = "the compiler was ended by a signal";
    outcome.detail = strsignal(WTERMSIG(execution.status));
  } else if (execution.status != 0 &&
             (WEXITSTATUS(execution.status) > 128 || blames_machine(execution.err) ||
              is_nearly_full(stage.scratch()))) {
    outcome.reuse = Reuse::interrupted;
    outcome.reason = "the compiler crashed or ran out of a resource";
  } else if (execution.truncated) {
    mark_uncacheable(outcome, "prints too much");
  }
}

/// An old or unusual compiler may not know the options that make paths portable.
bool refuses_mapping(const Execution& execution) {
  return execution.status != 0 && (contains(execution.err, "-prefix-map") ||
                                   contains(execution.err, "canonical-system-headers"));
}

}  // namespace

void mark_uncacheable(schema::OutcomeT& outcome, std::string reason, std::string detail) {
  if (outcome.reuse != Reuse::cacheable) return;
  outcome.reuse = Reuse::uncacheable;
  outcome.reason = std::move(reason);
  outcome.detail = std::move(detail);
}

Finished conclude(const Stage& stage, const Territory& territory, const Execution& execution,
                  bool needs_exact) {
  Finished finished;
  schema::OutcomeT& outcome = finished.outcome;
  outcome.milliseconds = execution.duration.count();
  outcome.peak_memory = execution.peak_memory;
  judge(stage, execution, outcome);

  schema::ReportT report;
  report.status = WIFSIGNALED(execution.status) ? 128 + WTERMSIG(execution.status)
                                                : WEXITSTATUS(execution.status);
  report.out = stage.pattern_of_message(execution.out);
  report.err = stage.pattern_of_message(execution.err);
  auto leaks = [&](std::string_view bytes) {
    return stage.is_portable() && (stage.shows_in(bytes) || territory.shows_in(bytes));
  };
  needs_exact = needs_exact || leaks(report.out) || leaks(report.err) ||
                (stage.is_portable() && refuses_mapping(execution));

  const auto& places = stage.job().request->places;
  for (size_t place = 0; report.status == 0 && place < places.size(); ++place) {
    if (places[place]->role != schema::Role::output) continue;
    const std::string& path = stage.paths()[place];
    const auto bytes = try_read_file(path);
    if (!bytes) continue;
    needs_exact = needs_exact || leaks(*bytes);
    auto& output = report.outputs.emplace_back(std::make_unique<schema::OutputT>());
    output->place = place;
    output->executable = status_of(path).kind == Kind::executable;
    finished.outputs.push_back(make_sealed_file(*bytes));
  }

  if (needs_exact && !execution.timed_out) {
    report = {};
    report.verdict = schema::Verdict::needs_exact;
    finished.outputs.clear();
    finished.redirects = true;
  }
  if (report.status != 0) outcome.failure = schema::hash_cast(fingerprint(report));
  outcome.report = schema::encode(report);
  return finished;
}

Finished run_directly(const schema::JobT& job) {
  const Stage stage(job);
  const Fd out = make_memory_file("out");
  const Fd err = make_memory_file("err");
  Launch launch = stage.launch();
  launch.descriptors = {-1, out.get(), err.get()};
  Execution execution;
  // If the host reaps children itself there is no status, and the output has to speak for it.
  execution.status = std::max(Child(launch).wait(), 0);
  execution.out = read_all(out.reopen());
  execution.err = read_all(err.reopen());
  Finished finished = conclude(stage, Territory(stage), execution, false);
  mark_uncacheable(finished.outcome, "cannot be traced", "kiln-run cannot be started");
  return finished;
}

}  // namespace kiln::toolchain
