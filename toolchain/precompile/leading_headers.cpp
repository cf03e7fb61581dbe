#include "toolchain/precompile/leading_headers.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/limits.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;

/// The name of the source that has only the leading lines. `__BASE_FILE__` expands to its path.
constexpr std::string_view header_name = "kiln_leading_headers.h";
/// The probe has the leading lines twice. This word and `__COUNTER__` follow each time.
constexpr std::string_view probe_mark = "kiln_end_of_headers ";

/// These show which files were read, or put something before the source's first line.
constexpr std::string_view options_that_see_headers =
    "-E -M -MM -MD -MMD -H -v -g3 -ggdb3 -I- -include* --include -imacros* -fsyntax-only -fpch* "
    "-fmodule* -Wp,* -Xpreprocessor -Winvalid-pch";

std::string without_delimiters(const std::string& operand) {
  return operand.substr(1, operand.size() - 2);
}

std::string add_staged_path(schema::JobT& job, PathRole role, std::string_view name) {
  auto& added = job.request->placeholders.emplace_back(std::make_unique<schema::PlaceholderT>());
  added->role = role;
  added->name = name;
  job.paths.emplace_back(name);
  return placeholder_text(job.paths.size() - 1);
}

/// A copy with these arguments, which gives its output to Kiln and not to the caller.
schema::JobT detached(schema::JobT job, const std::vector<std::string>& words) {
  job.streams.reset();
  job.restores_files = job.request->from_launcher = false;
  const std::string output = add_staged_path(job, PathRole::output, "kiln_detached_output");
  std::vector<std::string>& arguments = job.request->arguments;
  arguments.resize(1);
  arguments.insert(arguments.end(), words.begin(), words.end());
  arguments.insert(arguments.end(), {"-o", output});
  return job;
}

/// Follows the pragmas of preprocessed text. Only those are allowed that leave no state behind, or
/// that a `pop` undoes.
class PragmaCheck {
 public:
  bool allows(std::string_view pragma) {
    for (const std::string_view kind : {"GCC diagnostic", "GCC visibility", "pack"}) {
      if (!pragma.starts_with(kind)) continue;
      int& depth = depths_[kind];
      const std::string_view rest = pragma.substr(kind.size());
      const std::string_view verb =
          rest.substr(std::min(rest.find_first_not_of(" ("), rest.size()));
      if (verb.starts_with("pop")) return --depth >= 0;
      if (verb.starts_with("push")) ++depth;
      // A template that is instantiated later would lose such a diagnostic.
      return depth > 0 && !verb.starts_with("warning") && !verb.starts_with("error");
    }
    return pragma.starts_with("GCC unroll") || pragma.starts_with("GCC ivdep") ||
           pragma.starts_with("omp simd");
  }

  [[nodiscard]] bool is_balanced() const {
    return std::ranges::all_of(depths_, [](const auto& row) { return row.second == 0; });
  }

 private:
  std::map<std::string_view, int> depths_;
};

/// Follows the macros that are defined before a source's first line, by the compiler or by `-D`. As
/// GCC loads a precompiled header, it defines again each of those that the header has undefined.
class PredefinedMacros {
 public:
  void note(std::string_view line) {
    constexpr std::string_view define = "#define ";
    constexpr std::string_view undefine = "#undef ";
    if (line.starts_with("# ")) {
      has_source_begun_ |= !predefined_.empty() && contains(line, header_name);
    } else if (line.starts_with(define)) {
      line.remove_prefix(define.size());
      const std::string_view name = line.substr(0, line.find_first_of(" ("));
      if (!has_source_begun_) predefined_.insert(name);
      removed_.erase(name);
    } else if (line.starts_with(undefine)) {
      const std::string_view name = line.substr(undefine.size());
      if (!has_source_begun_) predefined_.erase(name);
      if (predefined_.contains(name)) removed_.insert(name);
    }
  }

  [[nodiscard]] bool are_all_defined() const { return removed_.empty(); }

 private:
  bool has_source_begun_ = false;
  std::set<std::string_view> predefined_;
  std::set<std::string_view> removed_;
};

}  // namespace

std::vector<std::string> leading_includes(std::string_view source) {
  constexpr std::string_view directive = "#include";
  std::vector<std::string> operands;
  for (size_t end = 0; (end = source.find('\n')) != std::string_view::npos;
       source.remove_prefix(end + 1)) {
    std::string_view line = source.substr(0, end);
    if (line.ends_with('\r')) line.remove_suffix(1);
    // A backslash, or its trigraph, can join two lines, and a lone CR can part one.
    if (line.find_first_of("\\?\r") != std::string_view::npos) break;
    line = trim(line);
    if (line.empty() || line.starts_with("//")) continue;
    if (!line.starts_with(directive)) break;
    const std::string operand(trim(line.substr(directive.size())));
    const bool is_delimited = operand.size() > 2 &&
                              (operand.front() == '<' || operand.front() == '"') &&
                              operand.back() == (operand.front() == '<' ? '>' : '"');
    const std::string name = is_delimited ? without_delimiters(operand) : "";
    if (name.empty() || !is_plain_path(name) || name.starts_with('/') || contains(name, ".."))
      break;
    operands.push_back(operand);
  }
  return operands;
}

bool is_safe_to_precompile(std::string_view preprocessed,
                           const std::function<std::string(std::string_view)>& text_of_header) {
  constexpr std::string_view pragma = "#pragma ";
  // The preprocessor obeys these without a word.
  const auto stacks_macros = [](std::string_view text) {
    return contains(text, "push_macro") || contains(text, "pop_macro");
  };
  PragmaCheck pragmas;
  PredefinedMacros macros;
  std::vector<uint64_t> counters;
  for (const std::string_view whole_line : split(preprocessed, "\n")) {
    const std::string_view line = trim(whole_line);
    macros.note(line);
    if (line.starts_with("# ")) {
      const std::vector<std::string_view> parts = split(line, "\"");
      const bool enters_again = !counters.empty() && parts.back().starts_with(" 1");
      if (enters_again && (parts.size() != 3 || stacks_macros(text_of_header(base_name(parts[1])))))
        return false;
    } else if (line.starts_with(probe_mark)) {
      std::from_chars(line.begin() + probe_mark.size(), line.end(), counters.emplace_back());
    } else if (!line.empty()) {
      if (!counters.empty() || contains(line, header_name) || stacks_macros(line)) return false;
      if (line.starts_with(pragma) && !pragmas.allows(line.substr(pragma.size()))) return false;
    }
  }
  return counters.size() == 2 && counters[1] == counters[0] + 1 && pragmas.is_balanced() &&
         macros.are_all_defined();
}

std::optional<LeadingHeaders> LeadingHeaders::of(const schema::JobT& job) {
  const schema::CompileRequestT& request = *job.request;
  if (!request.fixed_names || job.family != Family::gcc || job.wrapper ||
      !request.standard_input.empty())
    return std::nullopt;
  const std::vector<Argument> arguments = arguments_of(job);
  if (std::ranges::count(arguments, Meaning::input, &Argument::meaning) != 1 ||
      has_option(arguments, options_that_see_headers) ||
      first_unlisted(arguments, false) != nullptr ||
      std::ranges::any_of(arguments, writes_side_file))
    return std::nullopt;

  const auto source = std::ranges::find(arguments, Meaning::input, &Argument::meaning);
  const std::string path = expand(source->value, job.paths);
  // A placeholder hides the extension.
  std::vector<Argument> named = arguments;
  named[source - arguments.begin()].value = path;
  const std::string language = languages_of(named)[source - arguments.begin()];
  if (!matches(language, "c c++ .c .cc .cpp .cxx")) return std::nullopt;

  LeadingHeaders headers(job);
  const bool is_c =
      language == "c" || (language == ".c" && !contains(base_name(request.compiler), "++"));
  headers.language_ = is_c ? "c-header" : "c++-header";
  if (job.text.empty() && status_of(path).stamp.size > limits::source_bytes.most)
    return std::nullopt;
  headers.includes_ =
      leading_includes(job.text.empty() ? try_read_file(path).value_or("") : job.text);
  if (job.text.empty() || request.from_launcher)
    headers.source_directory_ = normalize_path(directory_name(path));
  for (const Argument& argument : arguments) {
    if (argument.meaning != Meaning::input && argument.meaning != Meaning::output &&
        !argument.option.starts_with("-x") && !names_step(argument))
      argument.write(headers.options_, argument.value);
  }
  return headers.includes_.empty() ? std::nullopt : std::optional(std::move(headers));
}

Digest LeadingHeaders::key() const {
  Hasher hasher;
  hasher.field('c', job_->request->compiler).field('t', job_->request->target);
  hasher.field('l', language_).field('h', text());
  for (const std::string& option : options_)
    hasher.field('o', option).field('e', expand(option, job_->paths));
  return hasher.finish();
}

std::string LeadingHeaders::first() const { return without_delimiters(includes_.front()); }

bool LeadingHeaders::is_shadowed() const {
  return !source_directory_.empty() && std::ranges::any_of(includes_, [&](const std::string& it) {
    return it.starts_with('"') &&
           status_of(concat(source_directory_, '/', without_delimiters(it))).error != ENOENT;
  });
}

std::string LeadingHeaders::text() const {
  std::string lines;
  for (const std::string& operand : includes_) lines += concat("#include ", operand, '\n');
  return lines;
}

schema::JobT LeadingHeaders::header_job(std::string text, std::vector<std::string> step) const {
  schema::JobT job = *job_;
  job.text = std::move(text);
  job.request->inputs.clear();
  step.insert(step.begin(), options_.begin(), options_.end());
  step.insert(step.end(), {"-x", language_, add_staged_path(job, PathRole::text, header_name)});
  return detached(std::move(job), step);
}

schema::JobT LeadingHeaders::probing_job() const {
  const std::string once = concat(text(), probe_mark, "__COUNTER__\n");
  return header_job(once + once, {"-E", "-dD"});
}

schema::JobT LeadingHeaders::precompiling_job() const { return header_job(text(), {"-c"}); }

schema::JobT LeadingHeaders::trial_job() const {
  std::vector<std::string> words;
  for (const Argument& argument : arguments_of(*job_)) {
    if (argument.meaning != Meaning::output) argument.write(words, argument.value);
  }
  return detached(*job_, words);
}

}  // namespace kiln::toolchain
