#include "toolchain/runner/traced_run.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/memory.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/response_files.hpp"
#include "toolchain/explain/refusals.hpp"
#include "toolchain/runner/path_reach.hpp"
#include "toolchain/trace/file_origin.hpp"
#include "toolchain/trace/ignored_paths.hpp"
#include "toolchain/trace/trace_checker.hpp"
#include "toolchain/trace/trace_recorder.hpp"
#include "toolchain/trace/trace_writer.hpp"

namespace kiln::toolchain {
namespace {

bool is_gcc_precompiled(const FileChange& change) {
  return change.bytes.view().starts_with("gpch");
}

class TracedRun {
 public:
  TracedRun(const schema::JobT& job, const RunContext& context) : job_(job), context_(context) {}

  RunResult run() {
    const Fd input = make_input();
    Supervision supervision = supervision_with(input);
    if (staging_.is_in_place()) {
      supervision.on_process_left = [&](const ProcessOutcome& so_far) {
        Recording nothing;
        context_.answer_early(make_result(paths_, so_far, nothing));
      };
    }
    TraceRecorder recorder = make_recorder(input);
    const ProcessOutcome execution = trace(recorder, supervision, false);
    try {
      return conclude(recorder, execution);
    } catch (const std::exception& error) {
      // The caller has had the compiler's effects, and must not run it again.
      if (!relays_output(job_)) throw;
      Recording nothing;
      nothing.dont_cache(Reason::untraceable, error.what());
      return make_result(paths_, execution, nothing);
    }
  }

  std::optional<StagedOutput> staged_output() {
    const Fd input = make_input();
    Supervision supervision = supervision_with(input);
    TraceRecorder recorder = make_recorder(input);
    const ProcessOutcome execution = trace(recorder, supervision, false);
    if (execution.status != 0 || !execution.out.empty() || !execution.err.empty()) return {};
    Recording recording = std::move(recorder).finish(false);
    restate(recording, paths_, environment_);
    auto bytes = OutputBytes::read(staging_.paths().back());
    if (!bytes || recording.uncacheable || recording.has_foreign_program ||
        paths_.needs_exact_paths())
      return std::nullopt;
    return StagedOutput{*std::move(bytes), staging_.scratch_path(),
                        write_trace(recording, paths_, environment_, {})};
  }

  ScanResult scan() {
    const Fd input = make_input();
    const Fd output = make_memory_file("scan");
    Supervision supervision = supervision_with(input);
    supervision.output = output.get();
    TraceRecorder recorder = make_recorder(input);
    const ProcessOutcome execution = trace(recorder, supervision, true);
    if (staging_.is_movable() && output.size() != 0 &&
        (!recorder.saw_every_file_macro() || staging_.is_cuda()))
      require_shown(paths_, Mapping::copy_on_write(output).bytes());
    Recording recording = std::move(recorder).finish(false);
    restate(recording, paths_, environment_);
    return {std::move(recording), execution.traced && execution.status == 0,
            !paths_.requirements().empty()};
  }

 private:
  /// The source that the key has, the caller's own standard input, or else an empty one.
  [[nodiscard]] Fd make_input() const {
    const std::string& kind = job_.request->standard_input;
    if (kind.starts_with("file")) return make_sealed_file(job_.text).reopen();
    if (!kind.empty()) return make_filled_pipe(job_.text);
    return staging_.is_in_place() ? Fd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)) : Pipe().reader;
  }

  [[nodiscard]] Supervision supervision_with(const Fd& input) const {
    return {job_, input.get(), context_.cancel, context_.memory_limit.value_or(0)};
  }

  TraceRecorder make_recorder(const Fd& input) {
    return {staging_, paths_, environment_, context_.stat_cache,
            job_.request->standard_input.empty() ? input.get() : -1};
  }

  ProcessOutcome trace(TraceRecorder& recorder, Supervision& supervision, bool is_scan) {
    supervision.watched_descriptors = recorder.watched_descriptors();
    supervision.observer = [&](const Access& access) {
      if (is_scan && recorder.is_lasting_change(access)) {
        kill_before_call(access.process);
        return recorder.dont_cache(Reason::writes_files, access.path);
      }
      try {
        require_for_cuda(paths_, access);
        recorder.observe(access);
      } catch (const std::exception& error) {
        recorder.dont_cache(Reason::untraceable, error.what());
      }
    };
    Launch launch = staging_.launch();
    if (context_.precompiled) context_.precompiled->add_to(launch, staging_);
    if (context_.resident) return context_.resident->supervise(launch, supervision);
    auto execution = supervise(launch, supervision);
    if (!execution) throw Abandoned();
    if (!execution->traced) {
      const auto refusal = refusal_of_ptrace();
      recorder.dont_cache(Reason::untraceable, refusal ? refusal->cause : "ptrace is refused");
    }
    return *std::move(execution);
  }

  /// Learns of a compiler's uses of `__FILE__` from a run of its preprocessor alone. The recorder
  /// looks at each input again afterwards, and so notices one that changes between the two runs.
  void preprocess(int compilers_status) {
    const Fd input = job_.request->standard_input.empty() ? Pipe().reader : make_input();
    const Fd output = make_memory_file("preprocessed");
    Supervision supervision = supervision_with(input);
    supervision.output = output.get();
    const auto execution = supervise(preprocessing_of(staging_), supervision);
    if (!execution) throw Abandoned();
    if (execution->status != 0 && (compilers_status == 0 || !WIFEXITED(execution->status)))
      return paths_.require_all(MissCause::file_macro, "__FILE__ may name");
    if (output.size() != 0) require_shown(paths_, Mapping::copy_on_write(output).bytes());
  }

  /// The key has the words that response files held before the run.
  [[nodiscard]] bool has_same_words() const {
    if (job_.words.empty()) return true;
    const std::vector<std::string> keyed = staging_.expanded_launch().arguments;
    return std::ranges::equal(expand_response_files(job_.words, job_.family).words,
                              std::span(keyed).subspan(1));
  }

  RunResult conclude(TraceRecorder& recorder, const ProcessOutcome& execution) {
    if (!has_same_words()) recorder.dont_cache(Reason::input_changed, "a response file");
    if (staging_.is_movable() && !staging_.is_cuda() && WIFEXITED(execution.status) &&
        recorder.needs_preprocessing())
      preprocess(execution.status);
    const bool has_printed = !execution.out.empty() || !execution.err.empty();
    Recording recording = std::move(recorder).finish(has_printed);
    if (context_.resident) context_.resident->review(recording);
    // The key has a response file's words, with placeholders where the file has paths.
    for (const std::string& word : job_.words) {
      if (word.starts_with('@')) recording.observations.erase(normalize_path(word.substr(1)));
    }
    if (!job_.untraced_directories.empty()) drop_untraced(recording);
    if (!recording.uncacheable) restate(recording, paths_, environment_);
    if (context_.precompiled) context_.precompiled->add_to(recording, job_);
    note_origins(recording);
    RunResult result = make_result(paths_, execution, recording);
    if (result.outcome.reuse != schema::Reuse::cacheable) return result;

    // A message, a linker's map or another path in the result may come from the very file that was
    // read.
    const bool has_report =
        has_printed || std::ranges::any_of(job_.request->arguments,
                                           [](auto& word) { return contains(word, "-Map"); });
    for (auto& [pattern, observation] : recording.observations) {
      if (has_report || (paths_.has_other_path_in_result() && contains(pattern, ".gch")))
        observation.origin.reset();
    }
    std::string& trace = result.outcome.trace;
    trace = write_trace(recording, paths_, environment_, conditions_of(execution, recording));
    // Before the first hit, the stat cache learns each file, then each group, and then the whole.
    for (int pass = 0; pass < 3 && !context_.memory_limit; ++pass) {
      TraceChecker(context_.stat_cache, environment_)
          .file_difference(schema::view<schema::Trace>(trace, "trace"), job_.paths);
    }
    return result;
  }

  /// The job's caller takes only the trace, and reads the outputs itself.
  void drop_untraced(Recording& recording) const {
    std::erase_if(recording.observations, [&](const auto& row) {
      return is_in_or_above(absolute_path(row.first), job_.untraced_directories);
    });
    recording.changes.clear();
    recording.prior_outputs.clear();
  }

  /// Call before the outputs are gathered, since a header's own mention of its paths does not
  /// count.
  void note_origins(const Recording& recording) {
    if (recording.uncacheable || !staging_.is_in_place()) return;
    for (const FileChange& change : recording.changes) {
      if (!is_gcc_precompiled(change)) continue;
      const Digest origin = Hasher()
                                .field('r', schema::encode(*job_.request))
                                .field('t', write_trace(recording, paths_, environment_, {}))
                                .finish();
      remember_origin(context_.stat_cache, expand(change.path, job_.paths),
                      Digest::of(change.bytes.view()), origin);
    }
  }

  [[nodiscard]] StreamConditions conditions_of(const ProcessOutcome& execution,
                                               const Recording& recording) const {
    StreamConditions conditions;
    const bool has_printed = !execution.out.empty() || !execution.err.empty();
    if (!job_.request->from_launcher || !job_.untraced_directories.empty()) return conditions;
    if (has_printed || recording.has_foreign_program)
      conditions.terminal = job_.streams ? job_.streams->terminal.c_str() : "";
    if (has_printed && job_.streams && job_.streams->are_merged)
      conditions.use = schema::StreamUse::merged;
    if (!execution.out.empty() && !execution.err.empty())
      conditions.use = schema::StreamUse::separate;
    return conditions;
  }

  const schema::JobT& job_;
  const RunContext& context_;
  const StagingArea staging_{job_, context_.memory_limit.has_value(),
                             context_.resident ? context_.resident->scratch : ""};
  const Environment environment_{job_.environment};
  PathMap paths_{staging_};
};

}  // namespace

RunResult run_job(const schema::JobT& job, const RunContext& context) {
  return TracedRun(job, context).run();
}

std::optional<StagedOutput> run_staged(const schema::JobT& job, const RunContext& context) {
  return TracedRun(job, context).staged_output();
}

ScanResult run_scan(const schema::JobT& job, const RunContext& context) {
  return TracedRun(job, context).scan();
}

}  // namespace kiln::toolchain
