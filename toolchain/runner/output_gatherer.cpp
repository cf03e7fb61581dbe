#include "toolchain/runner/output_gatherer.hpp"

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/replay/debug_paths.hpp"
#include "toolchain/replay/depfile_expansion.hpp"
#include "toolchain/runner/path_reach.hpp"
#include "toolchain/trace/output_state.hpp"
#include "toolchain/trace/variable_checker.hpp"

namespace kiln::toolchain {
namespace {

using schema::OutputEffect;
using schema::OutputFormat;
using Text = std::string_view;

bool has_placeholder(Text pattern) { return contains(pattern, Text("\0", 1)); }

bool has_plain_paths(const PathMap& paths) {
  return std::ranges::all_of(paths.job().paths, is_plain_path);
}

class OutputGatherer {
 public:
  OutputGatherer(Recording& recording, PathMap& paths, schema::ReportT& report)
      : recording_(recording), paths_(paths), report_(report) {}

  void add(FileChange change) {
    const std::string subject(base_name(expand(change.path, job_.paths)));
    const OutputFormat format =
        staging_.is_exact() ? OutputFormat::bytes : make_pattern(change, subject);
    schema::OutputT& output = change.bytes.add_to(report_, files_, change.path);
    output.effect = change.effect;
    output.format = format;
    set_mode(change, output);
    if (staging_.is_exact() || format != OutputFormat::bytes) return;
    require_for_cuda_symbols(paths_, change.bytes.view());
    const auto rest = staging_.is_movable()
                          ? without_debug_paths(change.bytes.view(), subject, output)
                          : std::nullopt;
    paths_.require_written(rest ? *rest : change.bytes.view(), subject);
  }

  std::vector<Fd> finish() && {
    for (const Fd& file : files_) {
      if (can_be_sealed(file)) seal(file);
    }
    return std::move(files_);
  }

 private:
  [[nodiscard]] bool is_named_as(Meaning meaning, const std::string& pattern) const {
    return std::ranges::any_of(arguments_, [&](const Argument& it) {
      return it.meaning == meaning && normalize_path(it.value) == pattern;
    });
  }

  [[nodiscard]] bool is_depfile(const std::string& pattern) const {
    return has_option(arguments_, depfile_options) &&
           (extension(pattern) == ".d" || is_named_as(Meaning::depfile, pattern));
  }

  /// Replaces the bytes of a text by their pattern, if its paths are only labels.
  OutputFormat make_pattern(FileChange& change, const std::string& subject) {
    if (change.bytes.view().empty() || is_binary(change.bytes.view())) return OutputFormat::bytes;
    if (staging_.is_movable() && !has_plain_paths(paths_)) {
      paths_.require_all(MissCause::path_in_output, subject + " may have an escaped form of");
      return OutputFormat::bytes;
    }
    const bool depfile = is_depfile(change.path);
    const bool is_preprocessed = has_option(arguments_, "-E") &&
                                 !has_option(arguments_, "-M -MM") &&
                                 is_named_as(Meaning::output, change.path);
    const bool is_listing = is_preprocessed || matches(extension(expand(change.path, job_.paths)),
                                                       ".su .ci .i .ii .json");
    if (!depfile && (!is_listing || !staging_.is_movable())) return OutputFormat::bytes;
    std::string pattern = paths_.pattern_of_text(change.bytes.view(), subject, depfile);
    if (!has_placeholder(pattern)) return OutputFormat::bytes;
    const bool is_wrapped = depfile && !staging_.is_cuda();
    // A depfile that Kiln would not lay out as the compiler did stays as it is.
    if (is_wrapped && expand_depfile(pattern, staging_.paths(), job_.family) != change.bytes.view())
      return OutputFormat::bytes;
    if (!is_wrapped) paths_.need_plain_paths();
    change.bytes = OutputBytes(std::move(pattern));
    return is_wrapped ? OutputFormat::depfile : OutputFormat::text;
  }

  /// Lists the strings of an ELF file's debugging information that have a caller's path. Gives the
  /// file without those paths, or nothing if it has none that can be rewritten.
  std::optional<std::string> without_debug_paths(Text bytes, const std::string& subject,
                                                 schema::OutputT& output) {
    if (!bytes.starts_with("\177ELF") || !may_have_debug_paths(bytes)) return std::nullopt;
    const std::vector<std::string> blanks(job_.paths.size(), "?");
    std::map<std::string, std::string, std::less<>> patterns;
    auto rest = rewrite_debug_paths(bytes, [&](Text text) -> std::optional<std::string> {
      if (!contains(text, "/")) return std::nullopt;
      paths_.note_path_in_result(text);
      if (!paths_.is_mentioned(text)) return std::nullopt;
      auto known = patterns.find(text);
      if (known == patterns.end())
        known = patterns.emplace(text, paths_.pattern_of_text(text, subject)).first;
      return expand(known->second, blanks);
    });
    if (!rest) {  // It may be compressed, and so hide a path.
      paths_.require_all(MissCause::path_in_output, subject + "'s debugging information may name");
      return rest;
    }
    for (const auto& [text, pattern] : patterns) {
      output.debug_strings.push_back(
          std::make_unique<schema::DebugStringT>(schema::DebugStringT{{}, text, pattern}));
    }
    return rest;
  }

  void set_mode(const FileChange& change, schema::OutputT& output) {
    if (change.effect == OutputEffect::removed || change.effect == OutputEffect::symlink ||
        change.effect == OutputEffect::appended) {
      return;
    }
    output.executable = (change.mode & 0111) != 0;
    const mode_t usual = (output.executable ? 0777 : 0666) & ~current_umask();
    if (!job_.request->from_launcher ||
        (change.mode == usual && change.effect != OutputEffect::written))
      return;
    output.mode = static_cast<int16_t>(change.mode);
    recording_.variables.properties.emplace(property::umask);
  }

  Recording& recording_;
  PathMap& paths_;
  schema::ReportT& report_;
  const StagingArea& staging_ = paths_.staging();
  const schema::JobT& job_ = staging_.job();
  std::vector<Argument> arguments_ = arguments_of(job_);
  std::vector<Fd> files_;
};

}  // namespace

void gather_streams(std::string_view out, std::string_view err, PathMap& paths,
                    schema::ReportT& report) {
  const schema::JobT& job = paths.job();
  report.out = paths.pattern_of_text(out, "standard output");
  report.err = paths.pattern_of_text(err, "a diagnostic");
  if (!paths.staging().is_movable() || (out.empty() && err.empty())) return;
  // Clang breaks its messages to fit a terminal.
  if (job.family == Family::clang && job.streams && !job.streams->terminal.empty())
    paths.require_mentioned(err, MissCause::path_in_output, "a diagnostic");
  // Rules for make are broken to fit too. They and line markers escape unusual characters.
  const auto arguments = arguments_of(job);
  const bool prints_rules =
      has_option(arguments, "-M -MM") || std::ranges::any_of(arguments, [](const Argument& it) {
        return it.meaning == Meaning::depfile && it.value == "-";
      });
  if (prints_rules)
    paths.require_mentioned(concat(out, err), MissCause::path_in_output, "standard output");
  if (!prints_rules && !has_option(arguments, "-E")) return;
  has_plain_paths(paths)
      ? paths.need_plain_paths()
      : paths.require_all(MissCause::path_in_output, "standard output may have an escaped form of");
}

std::vector<Fd> gather_outputs(Recording& recording, PathMap& paths, schema::ReportT& report) {
  const StagingArea& staging = paths.staging();
  OutputGatherer gatherer(recording, paths, report);
  if (staging.job().request->from_launcher) {
    for (FileChange& change : std::exchange(recording.changes, {})) gatherer.add(std::move(change));
    return std::move(gatherer).finish();
  }
  recording.prior_outputs.clear();
  for (size_t i = 0; i < staging.paths().size() && report.status == 0; ++i) {
    const Status status =
        staging.role_of(i) == PathRole::output ? status_of(staging.paths()[i]) : Status();
    if (!status.is_file()) continue;
    gatherer.add({placeholder_text(i), OutputEffect::replaced,
                  OutputBytes(read_file(staging.paths()[i])),
                  status.kind == Kind::executable ? mode_t{0777} : mode_t{0666}});
  }
  if (staging.has_stray_outputs())
    recording.dont_cache(Reason::writes_files, "those beside the output are dropped");
  return std::move(gatherer).finish();
}

}  // namespace kiln::toolchain
