#include "toolchain/package/dependency_scan.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;
using Words = std::vector<std::string>;

/// Whether each "include" in a source is followed by a plain `<name>`. With only the system's
/// directories to search, those cannot be the caller's own.
bool includes_only_by_search(std::string_view text) {
  constexpr std::string_view word = "include";
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word)) {
    text.remove_prefix(at + word.size());
    const std::string_view name = trim(text.substr(0, text.find_first_of(">\n")));
    if (!name.starts_with('<') || name.starts_with("</") || contains(name, "..")) return false;
  }
  return true;
}

class ScanPlanner {
 public:
  ScanPlanner(const schema::JobT& job, const Words& roots)
      : job_(job),
        roots_(roots),
        arguments_(arguments_of(job)),
        languages_(languages_of(arguments_)) {}

  [[nodiscard]] std::vector<DependencyScan> plan() const {
    const bool has_sources = std::ranges::any_of(languages_, [](auto& it) { return !it.empty(); });
    const bool links = job_.family != Family::nvrtc && std::ranges::none_of(arguments_, names_step);
    std::vector<DependencyScan> jobs;
    if (has_sources && !is_self_contained()) jobs.push_back({preprocessing(), true});
    if (links && (!has_sources || may_link_private_files())) jobs.push_back({linking(), false});
    return jobs;
  }

 private:
  /// Whether the text has a placeholder, or a path that the sandbox lacks.
  [[nodiscard]] bool mentions_private_path(std::string_view text) const {
    return std::ranges::any_of(split(text, ":,="), [&](std::string_view piece) {
      if (piece.starts_with('-')) piece.remove_prefix(std::min<size_t>(piece.size(), 2));
      return piece.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos
                 ? !is_within_any(piece, roots_)
                 : piece.starts_with('.') || piece.starts_with('@');
    });
  }

  [[nodiscard]] bool has_private_variable() const {
    return std::ranges::any_of(Environment(job_.environment).known(),
                               [&](auto& variable) { return mentions_private_path(variable); });
  }

  /// Whether the sources plainly read nothing outside the roots. A wrong yes costs only the
  /// sharing, since the sandbox's trace will not hold. Clang always searches /opt and elsewhere.
  [[nodiscard]] bool is_self_contained() const {
    if (job_.family == Family::clang || has_private_variable()) return false;
    // The scan also shows whether the sources use their paths.
    const bool is_movable = job_.request->directory.empty() && !job_.request->fixed_names;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const Argument& argument = arguments_[i];
      if (argument.meaning == Meaning::output || argument.meaning == Meaning::depfile) continue;
      if (!languages_[i].empty()) {
        if (is_movable && leading_placeholder(argument.value)) return false;
        const std::string text = text_of(argument.value);
        const bool is_nvrtc = job_.family == Family::nvrtc;
        if (is_nvrtc ? contains(text, "include") : !includes_only_by_search(text)) return false;
      } else if (argument.meaning == Meaning::directory) {
        if (!is_within_any(real_path(expand(argument.value, job_.paths)).value_or(""), roots_))
          return false;
      } else if (argument.meaning != Meaning::other ||
                 mentions_private_path(argument.option + ',' + argument.value)) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] std::string text_of(const std::string& pattern) const {
    const auto at = leading_placeholder(pattern);
    const bool is_text = at && job_.request->placeholders[at->placeholder]->role == PathRole::text;
    return is_text || pattern == "-" ? job_.text : read_file(expand(pattern, job_.paths));
  }

  /// Any option for the linker itself counts: those can name a file in too many ways to tell.
  [[nodiscard]] bool may_link_private_files() const {
    auto may_name_one = [&](const Argument& argument) {
      const std::string& option = argument.option;
      const bool is_directory = option == "-L" || contains(option, "-library-");
      if (is_directory) return !is_within_any(argument.value, roots_);
      return option.starts_with("-Wl,") || contains(option, "linker") || option.starts_with("-T") ||
             option.starts_with("-B");
    };
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].meaning == Meaning::input && languages_[i].empty()) return true;
    }
    return has_private_variable() || std::ranges::any_of(arguments_, may_name_one);
  }

  [[nodiscard]] schema::JobT without_arguments() const {
    schema::JobT job = job_;
    job.streams.reset();
    job.words.clear();
    job.restores_files = false;
    job.request->from_launcher = false;
    job.request->arguments.resize(1);
    return job;
  }

  [[nodiscard]] schema::JobT preprocessing() const {
    schema::JobT job = without_arguments();
    Words& words = job.request->arguments;
    if (job.family == Family::nvrtc) {
      words = job_.request->arguments;
      words.insert(words.begin() + 1, "--fdevice-syntax-only");
      return job;
    }
    const auto options = std::span(job_.request->arguments).subspan(1);
    std::ranges::move(words_for_preprocessor(options, job.family), back_inserter(words));
    if (job.family == Family::gcc) words.emplace_back("-fpch-preprocess");
    return job;
  }

  [[nodiscard]] schema::JobT linking() const {
    schema::JobT job = without_arguments();
    job.text.clear();
    job.request->standard_input.clear();
    auto add_placeholder = [&](PathRole role, const char* name) {
      auto& added =
          job.request->placeholders.emplace_back(std::make_unique<schema::PlaceholderT>());
      added->role = role;
      added->name = job.paths.emplace_back(name);
      return placeholder_text(job.paths.size() - 1);
    };
    const std::string empty = add_placeholder(PathRole::text, "kiln_empty.c");
    // Otherwise the linker would not look for the libraries that a library needs in turn.
    job.request->arguments.insert(
        job.request->arguments.end(),
        {"-Xlinker", "--no-as-needed", "-o", add_placeholder(PathRole::output, "kiln_linked")});
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const Argument& argument = arguments_[i];
      if (concerns_depfile(argument) || writes_side_file(argument) ||
          argument.meaning == Meaning::header || argument.meaning == Meaning::output) {
        continue;
      }
      argument.write(job.request->arguments, languages_[i].empty() ? argument.value : empty);
    }
    job.request->arguments.emplace_back("-w");
    return job;
  }

  const schema::JobT& job_;
  const Words& roots_;
  std::vector<Argument> arguments_;
  Words languages_;
};

}  // namespace

std::vector<DependencyScan> plan_dependency_scans(const schema::JobT& job, const Words& roots) {
  return ScanPlanner(job, roots).plan();
}

}  // namespace kiln::toolchain
