#include "toolchain/package/pack_job.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/understood_options.hpp"
#include "toolchain/package/dependency_scan.hpp"
#include "toolchain/package/input_packer.hpp"
#include "toolchain/trace/trace_writer.hpp"

namespace kiln::toolchain {
namespace {

using schema::PathRole;
using Words = std::vector<std::string>;

void require_system_program(const std::string& path, const Words& roots) {
  if (!is_within_any(path, roots) || !is_within_any(real_path(path).value_or(""), roots)) {
    throw Unshareable(Reason::tool_outside_roots);
  }
}

/// The sandbox's PATH: only the directories where the caller's finds the usual tools, and those
/// that a dependency scan looked for. A trace recognises a PATH search by its first directory, so
/// that is one in which nothing else is looked for.
std::string search_path_for(const schema::JobT& job, const Observations& seen, const Words& roots) {
  const std::string own = Environment(job.environment).search_path();
  Words tools{job.request->arguments.at(0), "as", "ld"};
  if (job.family == Family::nvcc) tools.insert(tools.end(), {"gcc", "g++"});
  if (job.family == Family::nvrtc) tools.clear();
  for (std::string& name : programs_sought(seen, own)) tools.push_back(std::move(name));
  Words needed;
  for (const std::string& tool : tools) {
    const auto path = contains(tool, "/") ? std::nullopt : find_program(tool, own);
    if (!path) continue;
    require_system_program(*path, roots);
    needed.push_back(normalize_path(directory_name(*path)));
  }
  std::string chosen = nowhere;
  for (std::string_view directory : split(own, ":")) {
    const std::string normal = normalize_path(directory);
    if (std::erase(needed, normal) != 0) chosen += ':' + normal;
  }
  return chosen;
}

/// Only the variables that are known to affect compilers leave the caller, since another may be a
/// secret. If the compiler consults one that was held back, the sandbox's trace will not hold.
Words environment_for(const schema::JobT& job, const Observations& seen, const Words& roots) {
  const Environment own(job.environment);
  Words variables = own.known();
  std::erase_if(variables, [](auto& it) { return it.starts_with("LD_LIBRARY_PATH="); });
  Words libraries;
  for (const std::string_view directory : split(own.value("LD_LIBRARY_PATH"), ":")) {
    if (is_within_any(directory, roots)) libraries.emplace_back(directory);
  }
  if (!libraries.empty()) set_variable(variables, "LD_LIBRARY_PATH", join(libraries, ":"));
  set_variable(variables, "PATH", search_path_for(job, seen, roots));
  return variables;
}

/// With the caller's own paths the directory is in the packed job, so on one machine a result is of
/// use only to those who can enter it.
void require_common_directory(const std::string& directory, bool remote) {
  if (real_path(directory) != directory) throw Unshareable(Reason::symlinked_directory);
  for (std::string at = directory; !remote && at != "/"; at = directory_name(at)) {
    struct stat status{};
    bool common = stat(at.c_str(), &status) == 0 && (status.st_mode & (S_IXGRP | S_IXOTH)) != 0;
    if (!common) throw Unshareable(Reason::private_directory);
  }
}

struct Inputs {
  Observations seen;
  bool need_real_paths = false;  ///< A result that was built with other paths would not serve.
};

Inputs find_inputs(const schema::JobT& job, std::span<const Argument> arguments, const Words& roots,
                   const RunContext& context) {
  Inputs inputs;
  auto& [seen, need_real_paths] = inputs;
  for (const auto& [scan, must_succeed] : plan_dependency_scans(job, roots)) {
    auto [recording, succeeded, requires_paths] = run_scan(scan, context);
    if (recording.uncacheable) throw Unshareable(recording.uncacheable->reason);
    if (must_succeed && !succeeded) throw Unshareable(Reason::fails_to_preprocess);
    need_real_paths |= requires_paths;
    for (auto& [pattern, observation] : recording.observations) {
      Observation& kept = seen.try_emplace(pattern, observation).first->second;
      kept.opened |= observation.opened;
      if (observation.link) kept.link = observation.link;
    }
  }
  auto add = [&](const std::string& pattern) {
    seen[normalize_path(pattern)].status = status_of(expand(normalize_path(pattern), job.paths));
  };
  for (const auto& input : job.request->inputs) {
    const auto at = leading_placeholder(input->path);
    if (!at || job.request->placeholders[at->placeholder]->role != PathRole::text) add(input->path);
  }
  for (const Argument& argument : arguments) {
    const bool is_output =
        argument.meaning == Meaning::output || argument.meaning == Meaning::depfile;
    if (is_output && contains(argument.value, "/"))
      add(std::string(directory_name(argument.value)));
    // These write the working directory or a source's path where it cannot be replaced.
    need_real_paths |=
        !job.request->fixed_names &&
        matches(argument.option,
                "--coverage -coverage -ftest-coverage -fprofile-arcs -save-temps* -Wl,-Map*");
  }
  // A directory's name is set only if its path is in the key.
  need_real_paths |= !job.request->directory.empty() ||
                     std::ranges::any_of(job.request->placeholders, [](const auto& it) {
                       return it->role <= PathRole::directory && it->name.starts_with('/');
                     });
  return inputs;
}

/// An upper bound on how many levels a relative path climbs above the directory where it starts.
size_t greatest_climb(const Observations& seen) {
  size_t greatest = 0;
  for (const auto& [pattern, observation] : seen) {
    if (pattern.starts_with('/') || observation.status.kind == Kind::none) continue;
    greatest = std::max<size_t>(greatest, std::ranges::count(split(pattern, "/"), ".."));
  }
  return greatest;
}

/// The sandbox's path for each placeholder. No directory lies within another unless the key says
/// so. With portable paths, two that are the same for the caller stay the same.
Words sandbox_paths(const schema::JobT& job, const Inputs& inputs, const Words& roots) {
  const schema::CompileRequestT& request = *job.request;
  Words moved = job.paths;
  std::string depth;
  for (size_t climb = greatest_climb(inputs.seen); climb > 0; --climb) depth += "/_";
  std::map<std::string, std::string> by_real_path;
  for (size_t i = 0; i < moved.size(); ++i) {
    const auto& [role, name] =
        std::tie(request.placeholders[i]->role, request.placeholders[i]->name);
    if (role == PathRole::output || role == PathRole::depfile) {
      moved[i] = request.from_launcher ? concat(sandbox_outputs, '/', name) : name;
    } else if (role != PathRole::working && role != PathRole::directory) {
      moved[i] = name;
    } else if (!inputs.need_real_paths) {
      const std::string real = real_path(job.paths[i]).value_or(job.paths[i]);
      const bool is_system = role == PathRole::directory && is_within_any(real, roots);
      moved[i] = is_system ? real : concat("/kiln-input-", i, depth);
      if (request.fixed_names) moved[i] = by_real_path.try_emplace(real, moved[i]).first->second;
    }
  }
  if (const std::string& name = request.placeholders[cwd_placeholder]->name;
      leading_placeholder(name))
    moved[cwd_placeholder] = expand(name, moved);
  return moved;
}

}  // namespace

schema::PackedJob pack_job(const schema::JobT& job,
                           const schema::SandboxCapabilitiesT& capabilities,
                           const RunContext& context) {
  const Words& roots = capabilities.roots;
  const schema::CompileRequestT& request = *job.request;
  if (job.wrapper) throw Unshareable(Reason::uses_wrapper);
  require_system_program(request.compiler, roots);
  if (!request.directory.empty()) require_common_directory(request.directory, capabilities.remote);

  const auto arguments = arguments_of(job);
  const Inputs inputs = find_inputs(job, arguments, roots, context);
  const Observations& seen = inputs.seen;
  if (inputs.need_real_paths)
    require_common_directory(job.paths[cwd_placeholder], capabilities.remote);
  schema::SandboxJobT sandbox_job;
  sandbox_job.job = std::make_unique<schema::JobT>(job);
  schema::JobT& sent = *sandbox_job.job;
  sent.environment = environment_for(job, seen, roots);
  sent.nesting = nowhere;
  sent.tracer = schema::Tracer::any;
  if (job.time_limit >= capabilities.time_limit) sent.time_limit = 0;
  sent.streams.reset();
  sent.words.clear();
  sent.restores_files = false;

  sent.paths = sandbox_paths(job, inputs, roots);
  InputPacker packer(capabilities.max_bytes);
  auto add_input = [&](const std::string& pattern, const Observation& observation) {
    std::string there = expand(pattern, sent.paths);
    if (!there.starts_with('/')) there = concat(sent.paths[cwd_placeholder], '/', there);
    if (!is_within_any(there, roots)) packer.add(expand(pattern, job.paths), there, observation);
  };
  for (size_t i = 0; i < job.paths.size(); ++i) {
    if (i != cwd_placeholder && request.placeholders[i]->role != PathRole::directory) continue;
    add_input(placeholder_text(i), {.status = status_of(job.paths[i])});
  }
  for (const auto& [pattern, observation] : seen) add_input(pattern, observation);
  Fd files = std::move(packer).finish(sandbox_job);
  return {schema::encode(sandbox_job), std::move(files)};
}

}  // namespace kiln::toolchain
