#include "toolchain/runner/staging_area.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/shims.hpp"

namespace kiln::toolchain {
namespace {

/// A name for the working directory that is the same for everyone. Compilers take it from $PWD.
constexpr std::string_view any_working_directory = "/proc/self/cwd";

}  // namespace

StagingArea::StagingArea(const schema::JobT& job, bool sandboxed, const std::string& scratch)
    : job_(job), sandboxed_(sandboxed) {
  if (sandboxed) {
    scratch_.emplace("/kiln-stage", ScratchDirectory::Making::is_made);
  } else if (!scratch.empty()) {
    scratch_.emplace(scratch, ScratchDirectory::Making::anew);
  } else if (!job.request->from_launcher || has_fixed_names()) {
    scratch_.emplace();
  }
  for (size_t i = 0; i < job.paths.size(); ++i) paths_.push_back(set_up(i));
}

std::string StagingArea::set_up(size_t placeholder) {
  const std::string& name = job_.request->placeholders.at(placeholder)->name;
  const std::string& real = job_.paths[placeholder];
  auto folder = [&](std::string_view folder_name) {
    std::string path = concat(scratch_path(), '/', folder_name);
    make_directories(path);
    return path;
  };
  switch (role_of(placeholder)) {
    case PathRole::working: return has_fixed_names() ? std::string(any_working_directory) : real;
    case PathRole::temporary: return scratch_ ? folder("tmp") : real;
    case PathRole::stem: return name;
    case PathRole::output:
    case PathRole::depfile:
      return job_.request->from_launcher ? real : concat(folder("out"), '/', name);
    case PathRole::text: {
      std::string path = concat(folder("source"), '/', name);
      replace_file(path, job_.text, 0600);
      return path;
    }
    case PathRole::directory: {
      if (!has_fixed_names()) return real;
      std::string link = concat(folder("dirs"), '/', placeholder);
      if (symlink(real_path(real).value_or(absolute_path(real)).c_str(), link.c_str()) != 0)
        fail_errno("cannot create ", link);
      return link;
    }
  }
  fail("malformed job");
}

std::vector<std::string> StagingArea::mapping_options() const {
  if (!has_fixed_names() || job_.family == Family::nvrtc) return {};
  std::vector<std::string> options{
      concat("-ffile-prefix-map=", scratch_path(), '=', fixed_root),
      concat("-fdebug-prefix-map=", any_working_directory, '=', fixed_root, "/cwd")};
  // GCC opens a system header by its real path whenever that is shorter, unless told not to.
  auto picks_host = [](const std::string& text) {
    return contains(text, "-ccbin") || contains(text, "-bindir") || text.starts_with("NVCC_");
  };
  const std::vector<std::string>& words = job_.request->arguments;
  const bool gcc_hosts_nvcc = job_.family == Family::nvcc &&
                              std::ranges::none_of(words, picks_host) &&
                              std::ranges::none_of(job_.environment, picks_host);
  // A depfile, though, must list headers as it does without Kiln.
  if (!job_.wrapper && !has_option(arguments_of(job_), depfile_options) &&
      (job_.family == Family::gcc || gcc_hosts_nvcc)) {
    options.emplace_back("-fno-canonical-system-headers");
  }
  if (job_.family == Family::nvcc) return {"-Xcompiler", join(options, ",")};
  return options;
}

Launch StagingArea::expanded_launch() const {
  const schema::CompileRequestT& request = *job_.request;
  Launch launch{.program = request.compiler, .arguments = {}, .environment = job_.environment};
  for (const auto& word : request.arguments) launch.arguments.push_back(expand(word, paths_));
  for (std::string& option : mapping_options()) launch.arguments.push_back(std::move(option));
  if (job_.family == Family::nvrtc) {
    launch.program = find_own_program("libexec/kiln/kiln-run");
    launch.arguments.at(0) = request.compiler;
    launch.arguments.insert(launch.arguments.begin(), {launch.program, "--nvrtc"});
  }
  if (scratch_) set_variable(launch.environment, "TMPDIR", temporary_directory());
  if (has_fixed_names() || sandboxed_)
    set_variable(launch.environment, "PWD", paths_[cwd_placeholder]);
  if (!is_in_place()) set_variable(launch.environment, nested_variable, job_.nesting);
  return launch;
}

Launch StagingArea::launch() const {
  Launch launch = expanded_launch();
  if (job_.words.empty()) return launch;
  launch.arguments.resize(1);
  launch.arguments.insert(launch.arguments.end(), job_.words.begin(), job_.words.end());
  return launch;
}

std::optional<std::string> StagingArea::pattern_of(const std::string& path, bool of_link) const {
  if (!is_staged(path)) return path;
  std::string walked = scratch_path();
  const std::string_view below = std::string_view(path).substr(walked.size());
  for (std::string_view name : split(below, "/")) {
    if (name.empty()) continue;
    walked = name == ".." ? std::string(directory_name(walked)) : concat(walked, '/', name);
    const std::string_view rest(name.end(), below.end());
    if (!is_staged(walked)) return concat(walked, rest);
    const size_t i = std::ranges::find(paths_, walked) - paths_.begin();
    if (i == paths_.size() || role_of(i) != PathRole::directory) continue;
    if (of_link && rest.empty()) break;
    return concat(placeholder_text(i), rest);
  }
  return std::nullopt;
}

std::optional<std::string> StagingArea::beside_source(const std::string& path) const {
  const std::string folder = scratch_path() + "/source/";
  const size_t stem = std::ranges::find(paths_, anonymous_stem) - paths_.begin();
  if (stem == paths_.size() || !path.starts_with(folder)) return std::nullopt;
  return concat(placeholder_text(stem + 1), '/', path.substr(folder.size()));
}

std::vector<PathBinding> StagingArea::bindings() const {
  std::vector<PathBinding> bindings;
  for (size_t i = 0; i < paths_.size(); ++i) {
    const std::string placeholder = placeholder_text(i);
    if (role_of(i) == PathRole::text && i > 2 && role_of(i - 2) == PathRole::stem) {
      const std::string_view name = base_name(paths_[i]);
      bindings.push_back(
          {std::string(name), concat(placeholder_text(i - 2), extension(name)), true});
    }
    if (!is_staged(paths_[i])) continue;
    bindings.push_back({paths_[i], placeholder});
    // A linker takes the paths in its messages from the debugging information.
    const std::string below = paths_[i].substr(scratch_path().size());
    if (has_fixed_names()) bindings.push_back({concat(fixed_root, below), placeholder});
  }
  if (!has_fixed_names()) return bindings;
  bindings.push_back({std::string(any_working_directory), placeholder_text(cwd_placeholder)});
  bindings.push_back({concat(fixed_root, "/cwd"), placeholder_text(cwd_placeholder)});
  return bindings;
}

bool StagingArea::shows_in(std::string_view output) const {
  if (!has_fixed_names()) return false;
  // A library's source text has no path of the caller's.
  return contains(output, scratch_path() + "/dirs") ||
         (is_in_place() && contains(output, scratch_path() + "/source")) ||
         contains(output, any_working_directory);
}

bool StagingArea::has_stray_outputs() const {
  const std::string folder = scratch_path() + "/out";
  return std::ranges::any_of(names_in(folder), [&](const std::string& name) {
    return std::ranges::count(paths_, concat(folder, '/', name)) == 0;
  });
}

}  // namespace kiln::toolchain
