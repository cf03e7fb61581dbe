#include "toolchain/key/plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "schema/compile_action.hpp"
#include "toolchain/cmdline/limits.hpp"
#include "toolchain/cmdline/response_files.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/key/movable_directories.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/key/target.hpp"
#include "toolchain/trace/file_origin.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;

constexpr size_t max_kept_source = size_t{4} << 20;

/// The system's directories, the compiler's, and those that an option names literally.
std::vector<std::string> keyed_directories(const Command& command,
                                           std::span<const Argument> arguments) {
  std::vector<std::string> keyed = system_directories(command.compiler);
  for (const Argument& argument : arguments) {
    if (argument.meaning != Meaning::other || prefix_map_offset(argument.option) != 0 ||
        names_depfile_target(argument)) {
      continue;
    }
    std::ranges::move(paths_in(concat(argument.option, ' ', argument.value)), back_inserter(keyed));
  }
  return keyed;
}

/// The directory that compilers try first for temporary files, if they cannot use it. Some then
/// fail, so it is in the key.
std::string unusable_temporary_directory(const Environment& environment) {
  std::string directory = "/tmp";
  for (const char* name : {"TEMPDIR", "TEMP", "TMP", "TMPDIR"}) {
    if (const std::string_view value = environment.value(name); !value.empty()) directory = value;
  }
  return access((directory + '/').c_str(), W_OK | X_OK) == 0 ? "" : directory;
}

/// `wanted` if the command allows that keying, and otherwise a stricter one.
PathKeying allowed_keying(PathKeying wanted, const Command& command,
                          std::span<const Argument> arguments) {
  const Compiler& compiler = command.compiler;
  // Only GCC's and Clang's depfiles can be rewritten from staged paths. GCC's cannot if it may have
  // chosen between a system header's two paths by their lengths.
  auto has_staged_depfile = [&] {
    return has_option(arguments, depfile_options) &&
           (compiler.wrapper || compiler.is_cuda() ||
            (compiler.family == Family::gcc && has_option(arguments, "-isystem -idirafter")));
  };
  auto defeats = [&](const Argument& it) { return defeats_fixed_names(it, compiler.family); };
  if (wanted == PathKeying::exact) return wanted;
  if (wanted == PathKeying::portable && std::ranges::none_of(arguments, defeats) &&
      !has_staged_depfile()) {
    return wanted;
  }
  return is_understood(compiler, arguments, *command.environment) ? PathKeying::movable
                                                                  : PathKeying::exact;
}

Expansion expand_within_limits(const Command& command) {
  // A wrapper may read its response files in its own way. The trace has them.
  const Family family = command.compiler.wrapper ? Family::nvrtc : command.compiler.family;
  Expansion expansion = expand_response_files(command.words, family);
  if (command.signature.size() > limits::signature_bytes.most)
    expansion.excess = limits::signature_bytes.reason;
  if ((command.source ? command.source->text.size() : 0) > limits::source_bytes.most ||
      (command.input ? command.input->text.size() : 0) > limits::source_bytes.most) {
    expansion.excess = limits::source_bytes.reason;
  }
  return expansion;
}

class Planner {
 public:
  Planner(const Command& command, PathKeying keying, FileInspector& inspector)
      : command_(command), inspector_(inspector) {
    const auto [words, excess] = expand_within_limits(command);
    arguments_ = parse_arguments(words, command.compiler.family);
    plan_.excess = excess;
    if (excess == Reason::none) keying_ = allowed_keying(keying, command, arguments_);
  }

  Plan finish() && {
    const Compiler& compiler = command_.compiler;
    schema::CompileRequestT& request = plan_.request;
    request.signature = command_.signature;
    request.compiler = compiler.path;
    request.from_launcher = command_.from_launcher;
    request.generation = schema::generation;
    request.fixed_names = keying_ == PathKeying::portable;
    if (const auto& input = command_.input)
      request.standard_input =
          concat(input->is_file ? "file " : "pipe ", Digest::of(input->text).hex());

    place_directories();
    request.arguments.push_back(compiler.name);
    for (const Argument& argument : arguments_) {
      if (const size_t offset = prefix_map_offset(argument.option); offset != 0) {
        request.arguments.push_back(prefix_map_pattern(argument.option, offset));
      } else if (!compiler.is_cuda() || !is_native_gpu(argument) || !add_native_gpus()) {
        add_argument(argument);
      }
    }
    key_mapped_directories();
    request.target =
        target_of(compiler, std::span(request.arguments).subspan(1), *command_.environment);
    return std::move(plan_);
  }

 private:
  void place_directories() {
    const std::string real = working_directory();
    const std::string shown = shown_working_directory(real);
    add_placeholder(PathRole::working, shown);
    const std::string_view temporary = command_.environment->value("TMPDIR");
    add_placeholder(
        PathRole::temporary, temporary.empty() ? "/tmp" : normalize_path(temporary),
        command_.from_launcher ? unusable_temporary_directory(*command_.environment) : "");
    std::string& name = plan_.request.placeholders[cwd_placeholder]->name;
    if (keying_ == PathKeying::exact || !is_ordinary_path(shown)) {
      keying_ = PathKeying::exact;
      plan_.request.directory = shown;
      if (real != shown) name = real;
      return;
    }
    outputs_leave_ = can_outputs_leave();
    if (keying_ == PathKeying::portable) return;
    for (std::string& directory : find_movable_directories(
             command_.compiler, arguments_, shown, outputs_leave_ || !command_.from_launcher)) {
      directories_.emplace(directory, "");
    }
    if (std::string pattern = below_directory(shown); pattern != shown) name = std::move(pattern);
  }

  /// The working directory as compilers write it: $PWD, symlinks and all, if that is correct.
  [[nodiscard]] std::string shown_working_directory(const std::string& real) const {
    const std::string shown(command_.environment->value("PWD"));
    const bool is_right =
        shown == real || (shown.starts_with('/') && status_of(shown).is_same_file(status_of(".")));
    return is_right ? shown : real;
  }

  /// Whether the paths of the output and the depfile decide nothing but where those two go.
  [[nodiscard]] bool can_outputs_leave() const {
    auto names = [&](Meaning meaning) {
      return std::ranges::count(arguments_, meaning, &Argument::meaning);
    };
    auto is_unusual = [&](const Argument& it) {
      if (it.meaning != Meaning::output && it.meaning != Meaning::depfile)
        return writes_side_file(it);
      return !is_ordinary_path(it.value) || normalize_path(it.value) != it.value ||
             is_within(it.value, "/dev") || is_input(it.value);
    };
    return names(Meaning::output) == 1 &&
           names(Meaning::depfile) == (has_option(arguments_, depfile_options) ? 1 : 0) &&
           std::ranges::none_of(arguments_, is_unusual);
  }

  [[nodiscard]] bool is_input(const std::string& path) const {
    const Status status = status_of(path);
    return status.error == 0 && std::ranges::any_of(arguments_, [&](const Argument& it) {
             return it.meaning == Meaning::input && status.is_same_file(status_of(it.value));
           });
  }

  void add_argument(const Argument& argument) {
    std::vector<std::string>& words = plan_.request.arguments;
    const std::string& path = argument.value;
    switch (argument.meaning) {
      case Meaning::input: return argument.write(words, input_pattern(path));
      case Meaning::directory: return argument.write(words, directory_pattern(path));
      case Meaning::header:
        return argument.write(words, path.starts_with('/') ? file_pattern(path) : path);
      case Meaning::output:
      case Meaning::depfile: return argument.write(words, output_pattern(argument));
      case Meaning::other: break;
    }
    const auto output = std::ranges::find(arguments_, Meaning::output, &Argument::meaning);
    const bool names_output = outputs_leave_ && names_depfile_target(argument) &&
                              path == output->value && std::ranges::all_of(path, is_path_character);
    argument.write(words, names_output ? output_pattern(*output) : path);
  }

  std::string output_pattern(const Argument& argument) {
    const std::string& path = argument.value;
    const bool is_staged = !command_.from_launcher && argument.meaning == Meaning::output;
    if (!is_staged && !(outputs_leave_ && command_.from_launcher)) return below_directory(path);
    const auto [known, is_new] = outputs_.try_emplace(path);
    if (!is_new) return known->second;
    const bool is_depfile = argument.meaning == Meaning::depfile;
    return known->second = add_placeholder(
               is_depfile ? PathRole::depfile : PathRole::output, path,
               is_staged ? path
                         : concat(is_depfile ? "kiln_depfile" : "kiln_output", extension(path)));
  }

  std::string input_pattern(const std::string& path) {
    if (const auto& source = command_.source;
        source && path == source->name && (keying_ == PathKeying::portable || !source->is_file)) {
      if (source->is_file) {
        add_placeholder(PathRole::stem, std::string(without_extension(base_name(path))),
                        std::string(anonymous_stem));
        const std::string directory = normalize_path(directory_name(path));
        directories_.try_emplace(directory, add_placeholder(PathRole::directory, directory));
      }
      const std::string name = source->is_file ? concat(anonymous_stem, extension(path)) : path;
      return add_input(add_placeholder(PathRole::text, path, name), Digest::of(source->text));
    }
    // An unreadable input is an unknown option's value, or a mistake for the compiler to report.
    auto content =
        is_within(path, "/dev") ? std::nullopt : inspector_.content(path, status_of(path));
    if (!content) return below_directory(path);
    const bool by_origin =
        keying_ == PathKeying::movable && is_keyed_by_origin(path, command_.compiler.family);
    const auto origin =
        by_origin ? origin_of(inspector_.stat_cache(), path, content->digest) : std::nullopt;
    return add_input(file_pattern(path), origin.value_or(content->digest));
  }

  /// A map of "/a" also changes "/ab". It keeps its directory in the key if that could happen.
  std::string prefix_map_pattern(const std::string& option, size_t offset) {
    const std::string old = option.substr(offset, option.find('=', offset) - offset);
    auto is_cut = [&](std::string_view path) {
      return path.starts_with(old) && !is_within(path, old);
    };
    const bool is_unclear =
        std::ranges::count(option, '=') != 2 || is_cut(plan_.paths[cwd_placeholder]) ||
        std::ranges::any_of(directories_, [&](const auto& row) { return is_cut(row.first); });
    const std::string pattern = is_unclear && !old.ends_with('/') ? old : below_directory(old);
    if (pattern == old && keying_ == PathKeying::movable) mapped_prefixes_.push_back(old);
    return concat(option.substr(0, offset), pattern, option.substr(offset + old.size()));
  }

  /// Puts a directory back in the key if a map changes it that has no placeholder itself.
  void key_mapped_directories() {
    for (size_t i = 0; i < plan_.paths.size(); ++i) {
      auto& placeholder = *plan_.request.placeholders[i];
      auto is_mapped = [&](const std::string& old) { return plan_.paths[i].starts_with(old); };
      if ((i == cwd_placeholder || placeholder.role == PathRole::directory) &&
          std::ranges::any_of(mapped_prefixes_, is_mapped)) {
        placeholder.name = plan_.paths[i];
      }
    }
  }

  std::string file_pattern(const std::string& path) {
    const std::string directory(directory_name(path));
    if (keying_ != PathKeying::portable) return below_directory(path);
    if (directory.empty() || directory == "/") return path;
    return concat(directory_pattern(directory), '/', base_name(path));
  }

  /// With portable paths each directory has a placeholder of its own, which is staged as a symlink.
  std::string directory_pattern(const std::string& path) {
    if (keying_ != PathKeying::portable) return below_directory(path);
    const std::string directory = path.substr(0, path.find_last_not_of('/') + 1);
    if (keyed_.empty()) keyed_ = keyed_directories(command_, arguments_);
    if (!is_ordinary_path(directory) || is_within_any(directory, keyed_) ||
        (command_.compiler.is_cuda() && contains(directory, ","))) {
      return path;
    }
    const auto [known, is_new] = directories_.try_emplace(directory);
    if (is_new) known->second = add_placeholder(PathRole::directory, directory);
    return known->second;
  }

  /// `path`, with a placeholder for the movable directory that it lies in, if there is one.
  std::string below_directory(const std::string& path) {
    if (keying_ != PathKeying::movable) return path;
    for (auto& [directory, placeholder] : directories_) {
      if (!is_within(path, directory)) continue;
      if (placeholder.empty()) placeholder = add_placeholder(PathRole::directory, directory);
      return placeholder + path.substr(directory.size());
    }
    return path;
  }

  std::string add_placeholder(PathRole role, std::string path, std::string name = "") {
    auto& added = plan_.request.placeholders.emplace_back(std::make_unique<schema::PlaceholderT>());
    added->role = role;
    added->name = std::move(name);
    plan_.paths.push_back(std::move(path));
    return placeholder_text(plan_.paths.size() - 1);
  }

  std::string add_input(std::string pattern, const Digest& digest) {
    auto& input = plan_.request.inputs.emplace_back(std::make_unique<schema::InputT>());
    input->path = pattern;
    input->hash = schema::hash_cast(digest);
    return pattern;
  }

  /// Spells out -arch=native. False if there is no GPU: the option then stays as it is.
  bool add_native_gpus() {
    const std::vector<std::string> gpus = native_gpus(*command_.environment);
    for (const std::string& gpu : gpus) {
      if (command_.compiler.family == Family::nvrtc) {
        plan_.request.arguments.push_back("-arch=sm_" + gpu);
        break;
      }
      plan_.request.arguments.push_back(concat("-gencode=arch=compute_", gpu, ",code=sm_", gpu));
    }
    return !gpus.empty();
  }

  const Command& command_;
  FileInspector& inspector_;
  std::vector<Argument> arguments_;
  std::vector<std::string> keyed_;                  ///< The keyed directories, found on first use.
  std::map<std::string, std::string> directories_;  ///< Each directory's placeholder.
  std::map<std::string, std::string> outputs_;      ///< Each output's placeholder.
  std::vector<std::string> mapped_prefixes_;
  PathKeying keying_ = PathKeying::exact;
  bool outputs_leave_ = false;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Command& command, PathKeying keying, FileInspector& inspector) {
  return Planner(command, keying, inspector).finish();
}

schema::JobT make_job(const Command& command, const Plan& plan) {
  schema::JobT job;
  job.request = std::make_unique<schema::CompileRequestT>(plan.request);
  job.family = command.compiler.family;
  job.wrapper = command.compiler.wrapper;
  job.paths = plan.paths;
  if (command.source) job.text = command.source->text;
  if (command.input) job.text = command.input->text;
  const Environment& environment = *command.environment;
  for (const std::string_view variable : environment.variables())
    job.environment.emplace_back(variable);
  job.nesting = command.compiler.nesting(environment);
  if (command.runs_in_place)
    job.streams = std::make_unique<schema::StreamsT>(environment.streams());
  job.restores_files = command.from_launcher && !command.runs_in_place;
  const std::vector<std::string> words = expand_within_limits(command).words;
  if (words != command.words && command.from_launcher && !plan.request.fixed_names)
    job.words = command.words;
  job.keyed_directories = plan.request.fixed_names
                              ? keyed_directories(command, parse_arguments(words, job.family))
                              : system_directories(command.compiler);
  return job;
}

bool is_text_of(const schema::InputT& input, std::string_view text) {
  const auto keyed = schema::hash_cast<Digest>(input.hash);
  return Digest::of(text) == keyed || origin_of_source(text) == keyed;
}

schema::RecipeT make_recipe(const Command& command, const Plan& plan) {
  schema::RecipeT recipe;
  recipe.request = std::make_unique<schema::CompileRequestT>(plan.request);
  recipe.paths = plan.paths;
  recipe.directory = working_directory();
  recipe.variables = command.environment->known();
  schema::add_action(recipe);
  size_t kept = 0;
  for (const auto& input : plan.request.inputs) {
    const std::string path = expand(input->path, plan.paths);
    const bool is_text = command.source && path == command.source->name;
    const size_t size = is_text ? command.source->text.size() : status_of(path).stamp.size;
    std::string& text = recipe.sources.emplace_back();
    if (kept + size > max_kept_source) continue;
    text = is_text ? std::string(command.source->text) : try_read_file(path).value_or("");
    if (is_binary(text) || !is_text_of(*input, text)) text.clear();
    kept += text.size();
  }
  if (command.input && command.input->text.size() <= max_kept_source)
    recipe.sources.push_back(command.input->text);
  return recipe;
}

}  // namespace kiln::toolchain
