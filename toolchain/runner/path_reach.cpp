#include "toolchain/runner/path_reach.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/memory.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/frameworks.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/trace/ignored_paths.hpp"

namespace kiln::toolchain {
namespace {

using Given = PathMap::Given;
using Text = std::string_view;

bool has_any(Text text, std::initializer_list<Text> words) {
  return std::ranges::any_of(words, [&](Text word) { return contains(text, word); });
}

/// NVRTC cannot show its source preprocessed, so whatever could lead to `__FILE__` counts.
bool may_expand_to_path(Text source) {
  const std::string joined = replace_all(replace_all(source, "\\\r\n", ""), "\\\n", "");
  return has_any(joined, {"_FILE", "source_location", "assert", "##", "%:%:"});
}

void require_directory_of(PathMap& paths, Text file, Text subject) {
  if (const auto directory = paths.directory_of(file))
    paths.require(*directory, MissCause::file_macro, subject);
}

void require_directories(PathMap& paths, MissCause cause, Text subject) {
  for (size_t i = 0; i < paths.job().paths.size(); ++i) {
    if (paths.staging().role_of(i) == PathRole::directory) paths.require(i, cause, subject);
  }
}

/// Looks for the directories in all that the run was given: options, variables and files.
void require_named(const Recording& recording, PathMap& paths, const Environment& environment) {
  const schema::JobT& job = paths.job();
  for (const Argument& argument : arguments_of(job)) {
    // A placeholder hides its own directory. The slash makes a relative one's last name whole.
    for (const std::string& word : {argument.option, argument.value}) {
      const bool is_output =
          argument.meaning == Meaning::output || argument.meaning == Meaning::depfile;
      if (!contains(word, Text("\0", 1)) && !is_output && prefix_map_offset(word) == 0)
        paths.require_given(word + '/', "an option", Given::option);
      if (names_depfile_target(argument)) paths.require_written(word, "the depfile's target");
    }
  }
  for (const std::string& name : recording.variables.names)
    paths.require_given(concat(environment.value(name), '/'), name, Given::option);
  paths.require_given(job.text, "the source", Given::file);
  for (const auto& [path, observation] : recording.observations) {
    if (!observation.opened || !observation.status.is_file()) continue;
    const Fd file = try_open(path, O_RDONLY);
    if (!file || file.size() == 0) continue;
    const Mapping mapping = Mapping::copy_on_write(file);
    Text bytes = mapping.bytes();
    if (is_binary(bytes) &&
        (paths.is_keyed(path) || (observation.origin && extension(path) != ".o")))
      continue;
    if (observation.origin) bytes.remove_prefix(varying_comment_of(bytes).size());
    const bool moves = observation.origin && extension(path) == ".o";
    paths.require_given(bytes, base_name(path), moves ? Given::moved_object : Given::file);
  }
}

/// A Fortran program's run-time errors have its sources' paths, which can be found in the output.
/// But the preprocessor can take one apart, assembly breaks long strings, and a module is
/// compressed.
bool may_hide_fortran_path(std::span<const Argument> arguments, const Recording& recording) {
  auto is_preprocessed = [](const Argument& it) {
    return it.meaning == Meaning::input && matches(extension(it.value), ".F* .fpp");
  };
  auto is_module = [](const FileChange& it) { return matches(extension(it.path), ".mod .smod"); };
  return has_option(arguments, "-cpp -E -S -save-temps* --save-temps*") ||
         std::ranges::any_of(arguments, is_preprocessed) ||
         std::ranges::any_of(recording.changes, is_module);
}

/// Requires what follows from the way in which the compiler came to one path.
class RouteChecker {
 public:
  RouteChecker(PathMap& paths, const Recording& recording) : paths_(paths), recording_(recording) {
    const std::vector<Argument> arguments = arguments_of(paths.job());
    is_fortran_ = std::ranges::count(languages_of(arguments), "fortran") != 0;
    hides_sources_ = may_hide_fortran_path(arguments, recording);
    shortens_paths_ =
        paths.job().family != Family::clang &&
        std::ranges::any_of(arguments, [](const Argument& it) {
          return matches(it.option, "-isystem* -idirafter") && leading_placeholder(it.value);
        });
  }

  void check(const std::string& path, const Observation& observation) {
    const bool is_spelt = paths_.directory_of(path).has_value();
    const bool is_read = observation.opened && observation.status.is_file();
    // Fortran's strings have no end mark, so nothing shows where a path in an output begins.
    auto names_it = [&](const FileChange& change) {
      return contains(change.bytes.view(), concat('/', base_name(path)));
    };
    if (const auto directory = paths_.directory_of(path);
        is_fortran_ && is_read && directory &&
        (hides_sources_ || std::ranges::any_of(recording_.changes, names_it))) {
      paths_.require(*directory, MissCause::path_in_output,
                     "Fortran's outputs may name the directory");
    }
    // GCC takes a system header's real path if that is shorter, which depends on the directory.
    const bool has_left = is_read && observation.resolved && !is_spelt && !paths_.is_keyed(path) &&
                          path.starts_with('/');
    const bool is_link = is_spelt && !observation.link.value_or("").empty();
    if (shortens_paths_ && (has_left || (is_link && has_resolved_file_through(path))))
      require_directories(paths_, MissCause::path_in_input,
                          "a system header's path leaves the directory");
    if (!is_read || is_spelt || !path.starts_with('/')) return;

    // A file that is named by its own absolute path can include others from beside it.
    const std::vector<std::string>& own = paths_.job().paths;
    for (size_t i = 0; i < own.size(); ++i) {
      if (paths_.staging().role_of(i) == PathRole::directory &&
          is_within(own[i], directory_name(path)))
        paths_.require(i, MissCause::path_in_input, concat(path, " lies above the directory"));
    }
    // Clang's debugging information makes such a path relative.
    if (is_within(path, own[cwd_placeholder]) &&
        (paths_.job().family == Family::clang || !paths_.is_keyed(path)))
      paths_.note_working_directory_named();
  }

 private:
  /// GCC also follows links in search of headers that are not there, which has no effect.
  [[nodiscard]] bool has_resolved_file_through(const std::string& link) const {
    const std::string real = real_path(link).value_or("/");
    return std::ranges::any_of(recording_.observations, [&](const auto& row) {
      return row.second.link && row.second.status.is_file() &&
             is_within(real_path(row.first).value_or(real), real);
    });
  }

  PathMap& paths_;
  const Recording& recording_;
  bool is_fortran_;
  bool hides_sources_;
  bool shortens_paths_;
};

// Compilers resolve symlinks, and so look at real paths that another caller lacks. Those become
// patterns, or are dropped if they lie above a placeholder's path. If the compiler went on to read
// by a real path, nothing says what it would read for another caller.
Observations restate_observations(Recording& recording, PathMap& paths) {
  Observations restated;
  for (auto& [path, observation] : recording.observations) {
    const bool only_passed = observation.status.kind == Kind::directory && !observation.opened;
    if (only_passed && observation.resolved && paths.leads_to_placeholder(path)) continue;
    std::string pattern = paths.pattern_of_path(path, false);
    if (pattern == path && observation.resolved && path.starts_with('/')) {
      pattern = paths.pattern_of_path(path, true);
      const auto leading = leading_placeholder(pattern);
      if (observation.opened && pattern != path) {
        paths.require(leading ? leading->placeholder : cwd_placeholder, MissCause::path_in_input,
                      "a file is read by its real path in");
        pattern = path;
      } else if (observation.opened && paths.staging().has_fixed_names() && !paths.is_keyed(path)) {
        paths.need_exact_paths();
      }
    }
    auto [entry, is_new] = restated.try_emplace(pattern, observation);
    if (is_new) continue;
    Observation& kept = entry->second;
    if (observation.opened) std::swap(kept, observation);
    if (!kept.link) kept.link = observation.link;
    kept.uses_mtime |= observation.uses_mtime;
  }
  return restated;
}

}  // namespace

Launch preprocessing_of(const StagingArea& staging) {
  Launch launch = staging.expanded_launch();
  std::vector<std::string>& words = launch.arguments;
  auto kept = words_for_preprocessor(std::span(words).subspan(1), staging.job().family);
  words.resize(1);
  std::ranges::move(kept, back_inserter(words));
  return launch;
}

void require_shown(PathMap& paths, std::string_view with_line_markers) {
  const bool is_clang = paths.job().family == Family::clang;
  std::string preprocessed;
  std::set<Text> files;
  bool is_in_intrinsics = false;
  bool may_hide = false;
  for (const Text line : split(with_line_markers, "\n")) {
    if (const auto parts = line.starts_with("# ") ? split(line, "\"") : std::vector<Text>();
        parts.size() > 1) {
      files.insert(parts[1]);
      is_in_intrinsics = contains(base_name(parts[1]), "intrin") && paths.is_keyed(parts[1]);
      continue;
    }
    // `assert` puts its function's name in the output whole, where any path in it is found.
    preprocessed += contains(line, "__assert_fail")
                        ? replace_all(line, ", __extension__ __PRETTY_FUNCTION__)", ")")
                        : line;
    preprocessed += '\n';
    // Such a pragma changes predefined macros only in a real compile, which may then take a branch
    // that the preprocessor alone did not. The compiler's own intrinsics headers undo theirs.
    may_hide |= line.starts_with("#pragma") && !is_in_intrinsics && !paths.staging().is_cuda() &&
                has_any(line, {"optimize", "target", "_options", "float_control", " fp "});
  }
  paths.require_mentioned(preprocessed, MissCause::file_macro, "__FILE__");
  // These builtins expand to a path only after preprocessing. Clang names a lambda by its file.
  may_hide |= has_any(preprocessed, {"__builtin_FILE", "__builtin_source_location"}) ||
              (is_clang && has_any(preprocessed, {"__PRETTY_FUNCTION__", "__builtin_FUNCSIG"}));
  // A path with an unusual character is escaped, and so cannot be found.
  if (!std::ranges::all_of(paths.job().paths, is_plain_path) && contains(with_line_markers, "\\"))
    require_directories(paths, MissCause::file_macro, "__FILE__ may name the directory");
  for (const Text file : may_hide ? files : std::set<Text>())
    require_directory_of(paths, normalize_path(file),
                         "__builtin_FILE or the like may name the directory");
}

void require_for_cuda(PathMap& paths, const Access& access) {
  const StagingArea& staging = paths.staging();
  if (!staging.is_movable() || !staging.is_cuda() || access.effect != Effect::open) return;
  auto text = [&] {
    return status_of(access.path).is_file() ? try_read_file(access.path).value_or("") : "";
  };
  if (staging.job().family == Family::nvrtc) {
    if (contains(base_name(access.path), ".so") || is_ignored(access.path)) return;
    const std::string source = text();
    if ((!is_binary(source) && may_expand_to_path(source)) ||
        std::ranges::any_of(staging.job().request->arguments, may_expand_to_path)) {
      require_directories(paths, MissCause::file_macro, "__FILE__ may name the directory");
    }
  } else if (base_name(access.path).starts_with("tmpxft_")) {
    // A fatbin is compressed, so its PTX is searched before it goes into one.
    if (extension(access.path) == ".ptx") require_for_cuda_symbols(paths, text());
    if (extension(access.path) == ".ii") require_shown(paths, text());
  }
}

void require_for_cuda_symbols(PathMap& paths, std::string_view output) {
  if (!paths.staging().is_movable() || !paths.staging().is_cuda()) return;
  bool has_hash = contains(output, "__nv_static_");
  // In such a name, the prefix is followed by eight hexadecimal digits of a module's id.
  for (const Text prefix : {"_GLOBAL__N__", "_INTERNAL_"}) {
    for (size_t at = 0; !has_hash && (at = output.find(prefix, at)) != Text::npos;) {
      at += prefix.size();
      has_hash = output.find_first_not_of("0123456789abcdef", at) == at + 8;
    }
  }
  if (has_hash)
    paths.require_all(MissCause::path_in_output, "a CUDA symbol has a hash of the path");
}

void restate(Recording& recording, PathMap& paths, const Environment& environment) {
  const StagingArea& staging = paths.staging();
  for (const std::string& path : recording.temporary_files) paths.add_temporary_file(path);
  if (staging.is_exact()) return;
  if (staging.is_movable()) {
    for (const auto& [path, observation] : recording.observations) paths.note_climb(path);
    if (recording.has_foreign_program)
      paths.require_all(MissCause::path_in_input, "a program that Kiln does not know was given");
    require_named(recording, paths, environment);
    RouteChecker routes(paths, recording);
    for (const auto& [path, observation] : recording.observations) routes.check(path, observation);
  }
  recording.observations = restate_observations(recording, paths);
  for (FileChange& change : recording.changes)
    change.path = paths.pattern_of_path(change.path, false);
  for (PriorOutput& prior : recording.prior_outputs)
    prior.path = paths.pattern_of_path(prior.path, false);
}

}  // namespace kiln::toolchain
