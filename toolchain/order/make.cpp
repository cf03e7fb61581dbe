#include "toolchain/order/make.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.hpp"
#include "schema/codec.hpp"
#include "toolchain/compiler.hpp"
#include "toolchain/order/packer.hpp"
#include "toolchain/order/rehearsals.hpp"
#include "toolchain/shims.hpp"
#include "toolchain/trace/assemble.hpp"

namespace kiln::toolchain {
namespace {

using schema::Role;
using Words = std::vector<std::string>;

void require_system_program(const std::string& path, const Words& roots) {
  if (!is_within_any(path, roots) || !is_within_any(real_path(path).value_or(""), roots)) {
    throw Unshareable("uses a compiler or tool outside the toolchain roots");
  }
}

/// Just the directories where the caller's PATH finds the usual tools, and those that a rehearsal
/// looked for. A trace tells a search along PATH by its first directory, so that is one in which
/// nothing else is looked for.
std::string search_path_for(const schema::JobT& job, const Sightings& seen, const Words& roots) {
  const std::string_view own = search_path_in(job.environment);
  Words tools{job.request->arguments.at(0), "as", "ld"};
  if (job.family == Family::nvcc) tools.insert(tools.end(), {"gcc", "g++"});
  if (job.family == Family::nvrtc) tools.clear();
  for (std::string& name : programs_sought(seen, own)) tools.push_back(std::move(name));
  Words needed;
  for (const std::string& tool : tools) {
    const auto path = contains(tool, "/") ? std::nullopt : find_program(tool, own);
    if (!path) continue;
    require_system_program(*path, roots);
    needed.push_back(tidy_path(directory_name(*path)));
  }
  std::string chosen = nowhere;
  for (std::string_view directory : split(own, ":")) {
    if (std::erase(needed, tidy_path(directory)) != 0) chosen += ':' + tidy_path(directory);
  }
  return chosen;
}

/// With exact paths the directory is in the key, so on one machine a result is of use only to
/// those who can enter it.
void require_common_directory(const std::string& directory, bool remote) {
  if (real_path(directory) != directory) throw Unshareable("has exact paths through a symlink");
  bool common = true;
  for (std::string at = directory; common && !remote && at != "/"; at = directory_name(at)) {
    struct stat status{};
    common = stat(at.c_str(), &status) == 0 && (status.st_mode & (S_IXGRP | S_IXOTH)) != 0;
  }
  if (!common) throw Unshareable("has exact paths in a private directory");
}

Sightings find_inputs(const schema::JobT& job, const Words& roots,
                      const Surroundings& surroundings) {
  Sightings seen;
  for (const auto& [cheap_job, must_succeed] : plan_rehearsals(job, roots)) {
    auto [recording, succeeded] = rehearse(cheap_job, surroundings);
    if (recording.objection) throw Unshareable(recording.objection->reason);
    if (must_succeed && !succeeded) throw Unshareable("fails to preprocess");
    for (auto& [pattern, sighting] : recording.sightings) {
      Sighting& kept = seen.try_emplace(pattern, sighting).first->second;
      kept.opened |= sighting.opened;
      if (sighting.link) kept.link = sighting.link;
    }
  }
  for (const auto& input : job.request->inputs) {
    const auto marked = leading_mark(input->path);
    if (marked && job.request->places[marked->place]->role == Role::text) continue;
    seen[tidy_path(input->path)].status = status_of(expand(input->path, job.paths));
  }
  return seen;
}

/// How far above the directory where it starts any of the paths may climb.
size_t greatest_climb(const Sightings& seen) {
  size_t greatest = 0;
  for (const auto& [pattern, sighting] : seen) {
    if (pattern.starts_with('/') || sighting.status.kind == Kind::none) continue;
    greatest = std::max<size_t>(greatest, std::ranges::count(split(pattern, "/"), ".."));
  }
  return greatest;
}

/// The sandbox's path for each place. Each directory stands apart from the others, however they are
/// nested for the caller, unless two are the very same.
Words move_places(const schema::JobT& job, const Sightings& seen, const Words& roots) {
  const schema::RequestT& request = *job.request;
  Words moved = job.paths;
  std::string depth;
  for (size_t climb = greatest_climb(seen); climb > 0; --climb) depth += "/_";
  std::map<std::string, std::string> by_real_path;
  for (size_t place = 0; place < moved.size(); ++place) {
    const auto& [role, name] = std::pair(request.places[place]->role, request.places[place]->name);
    if (role != Role::working && role != Role::directory) {
      moved[place] = name;
      continue;
    }
    const std::string real = real_path(job.paths[place]).value_or(job.paths[place]);
    const bool is_system = role == Role::directory && is_within_any(real, roots);
    moved[place] =
        by_real_path.try_emplace(real, is_system ? real : concat("/kiln-inputs/", place, depth))
            .first->second;
  }
  if (!request.directory.empty()) moved[working_place] = request.directory;
  return moved;
}

}  // namespace

Order make_order(const schema::JobT& job, const schema::TermsT& terms,
                 const Surroundings& surroundings) {
  const Words& roots = terms.roots;
  const schema::RequestT& request = *job.request;
  if (job.wrapper) throw Unshareable("uses a wrapper");
  require_system_program(request.compiler, roots);
  if (!request.directory.empty()) require_common_directory(request.directory, terms.remote);

  const Sightings seen = find_inputs(job, roots, surroundings);
  schema::OrderT order;
  order.job = std::make_unique<schema::JobT>(job);
  schema::JobT& sent = *order.job;
  sent.environment = request.environment;
  set_variable(sent.environment, "PATH", search_path_for(job, seen, roots));
  set_variable(sent.environment, nested_variable, nowhere);
  sent.tracer = schema::Tracer::any;
  if (job.time_limit >= terms.time_limit) sent.time_limit = 0;
  sent.columns = 0;
  sent.terminal.clear();

  sent.paths = move_places(job, seen, roots);
  Packer packer(terms.max_bytes);
  auto pack = [&](const std::string& pattern, const Sighting& sighting) {
    std::string there = expand(pattern, sent.paths);
    if (!there.starts_with('/')) there = concat(sent.paths[working_place], '/', there);
    if (!is_within_any(there, roots)) packer.add(expand(pattern, job.paths), there, sighting);
  };
  for (size_t place = 0; place < job.paths.size(); ++place) {
    if (place != working_place && request.places[place]->role != Role::directory) continue;
    Sighting directory;
    directory.status = status_of(job.paths[place]);
    pack(mark(place), directory);
  }
  for (const auto& [pattern, sighting] : seen) pack(pattern, sighting);
  Fd files = std::move(packer).finish(order);
  return {schema::encode(order), std::move(files)};
}

}  // namespace kiln::toolchain
