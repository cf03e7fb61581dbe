#include "toolchain/trace/trace_writer.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/compiler.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/trace/file_aliases.hpp"
#include "toolchain/trace/loader_cache.hpp"
#include "toolchain/trace/variable_checker.hpp"

namespace kiln::toolchain {
namespace {

using flatbuffers::Offset;

class TraceWriter {
 public:
  TraceWriter(const Recording& recording, const PathMap& map, const Environment& environment)
      : recording_(recording), map_(map), environment_(environment) {}

  std::string finish(const StreamConditions& streams) && {
    const std::string& search_path = environment_.search_path();
    std::unordered_map<Digest, size_t> copies;
    for (const auto& [pattern, observation] : observations_) {
      if (observation.digest) ++copies[*observation.digest];
    }
    for (const auto& [pattern, observation] : observations_) {
      if (observation.status.error == ENOENT && add_missing_path(pattern)) continue;
      if (observation.only_by_loader && add_libraries(observation)) continue;
      const auto index = static_cast<uint32_t>(facts_.size());
      if (observation.status.kind == Kind::directory) {
        candidates_.push_back({index, observation.status.stamp, 0});
      } else if (observation.digest && copies[*observation.digest] > 1) {
        candidates_.push_back({index, observation.status.stamp, observation.digest->prefix()});
      }
      add_fact(pattern, observation);
    }

    const auto missing = write_missing_paths();
    const auto programs = write_programs(search_path);
    const auto aliases = find_aliases(candidates_);
    const auto path_hash = schema::hash_cast(Digest::of(search_path));
    const auto variables = write_variables();
    const auto library_search = write_library_search();
    const auto required = write_required_paths();
    std::vector<Offset<schema::PriorOutput>> priors;
    for (const auto& [pattern, state, mode] : recording_.prior_outputs) {
      const auto path = builder_.CreateString(pattern);
      priors.push_back(
          schema::CreatePriorOutput(builder_, path, builder_.CreateString(state), mode));
    }
    builder_.Finish(schema::CreateTraceDirect(
        builder_, &facts_, &missing, &aliases, &path_hash, &programs, streams.terminal, libraries_,
        variables, library_search, &required, &priors, streams.use, map_.needs_plain_paths()));
    return schema::finished_bytes(builder_);
  }

 private:
  void add_fact(const std::string& pattern, const Observation& observation) {
    const Status& status = observation.status;
    const auto path = builder_.CreateString(pattern);
    const auto link = observation.link ? builder_.CreateString(*observation.link) : 0;
    const auto hash = schema::hash_cast(observation.digest.value_or(Digest{}));
    const auto origin = schema::hash_cast(observation.origin.value_or(Digest{}));
    facts_.push_back(schema::CreateFact(
        builder_, path, status.kind, status.error != 0 ? status.error : observation.read_error,
        observation.digest ? &hash : nullptr, observation.opened && status.kind == Kind::directory,
        link, observation.uses_mtime ? status.stamp.modified_hash() : 0,
        observation.origin ? &origin : nullptr));
  }

  [[nodiscard]] std::set<std::string_view> library_names() const {
    std::set<std::string_view> names;
    for (const auto& [pattern, observation] : observations_) {
      const std::string_view name = base_name(pattern);
      if (observation.opened && contains(name, ".so") && !name.starts_with('\0'))
        names.insert(name);
    }
    return names;
  }

  /// Records only the rows of the loader's cache that the run used. Whatever the cache said of a
  /// library, the loader went on to try a path that ends in its name.
  bool add_libraries(const Observation& cache) {
    const std::string bytes = try_read_file(loader_cache_path).value_or("");
    const std::set<std::string_view> names = library_names();
    const auto digest = digest_libraries(bytes, names);
    if (!digest || Digest::of(bytes) != cache.digest) return false;
    const auto hash = schema::hash_cast(*digest);
    const std::vector<std::string> list(names.begin(), names.end());
    libraries_ = schema::CreateLibraries(builder_, builder_.CreateVectorOfStrings(list), &hash);
    return true;
  }

  /// Records a missing path under the deepest directory that exists. False for a dangling symlink,
  /// whose directory says nothing of its target, and if a placeholder's own path is missing.
  bool add_missing_path(const std::string& pattern) {
    if (status_of(expand(pattern, paths_), Links::stop).error != ENOENT) return false;
    for (std::string_view below = pattern;;) {
      const std::string_view above = directory_name(below);
      if (above.empty() && below.starts_with('\0')) return false;
      const std::string directory(above.empty() ? "." : above);
      auto [known, is_new] = exists_.try_emplace(directory);
      if (is_new) known->second = status_of(expand(directory, paths_)).kind == Kind::directory;
      if (known->second) {
        missing_[directory].push_back(pattern.substr(below.size() - base_name(below).size()));
        return true;
      }
      if (above.empty() || above == "/") return false;
      below = above;
    }
  }

  std::vector<Offset<schema::MissingPaths>> write_missing_paths() {
    std::vector<Offset<schema::MissingPaths>> groups;
    for (const auto& [directory, paths] : missing_) {
      Hasher hasher;
      for (const std::string& path : paths) hasher.field('p', path);
      const auto hash = schema::hash_cast(hasher.finish());
      const auto name = builder_.CreateString(directory);
      // A header is looked for in several directories, and every hit reads the trace.
      std::vector<Offset<flatbuffers::String>> names;
      for (const std::string& path : paths) names.push_back(builder_.CreateSharedString(path));
      groups.push_back(
          schema::CreateMissingPaths(builder_, name, builder_.CreateVector(names), &hash));
    }
    return groups;
  }

  std::vector<Offset<schema::Program>> write_programs(std::string_view search_path) {
    std::vector<Offset<schema::Program>> programs;
    for (const std::string& name : programs_sought(observations_, search_path)) {
      const auto found = find_program(name, search_path);
      programs.push_back(schema::CreateProgramDirect(builder_, name.c_str(),
                                                     found ? normalize_path(*found).c_str() : ""));
    }
    return programs;
  }

  Offset<schema::Variable> write_variable(std::string_view name, std::string_view value) {
    const auto hash = schema::hash_cast(Digest::of(value));
    const auto shown = is_known_variable(name) ? builder_.CreateString(value) : 0;
    return schema::CreateVariable(builder_, builder_.CreateString(name), &hash, shown);
  }

  Offset<schema::Variables> write_variables() {
    const auto& [names, prefixes, properties] = recording_.variables;
    std::vector<std::string_view> all = environment_.variables();
    std::ranges::sort(all);
    std::vector<Offset<schema::Variable>> set;
    for (const std::string_view variable : all) {
      const std::string_view name = variable.substr(0, variable.find('='));
      auto begins = [&](const std::string& prefix) { return has_prefix(name, prefix); };
      if (name != variable && (names.contains(name) || std::ranges::any_of(prefixes, begins)))
        set.push_back(write_variable(name, variable.substr(name.size() + 1)));
    }
    std::vector<Offset<schema::Variable>> values;
    for (const std::string& name : properties)
      values.push_back(write_variable(name, property_of_process(name)));
    auto write_names = [&](const VariableNames& list) {
      return builder_.CreateVectorOfStrings(std::vector(list.begin(), list.end()));
    };
    const auto name_list = write_names(names);
    const auto prefix_list = write_names(prefixes);
    const auto set_list = builder_.CreateVector(set);
    return schema::CreateVariables(builder_, name_list, prefix_list, set_list,
                                   builder_.CreateVector(values));
  }

  Offset<schema::LibrarySearch> write_library_search() {
    const std::string_view library_path = environment_.value("LD_LIBRARY_PATH");
    std::vector<Offset<schema::Program>> libraries;
    for (const std::string_view name : library_names()) {
      libraries.push_back(schema::CreateProgramDirect(builder_, std::string(name).c_str(),
                                                      find_library(name, library_path).c_str()));
    }
    const auto hash = schema::hash_cast(Digest::of(library_path));
    return schema::CreateLibrarySearchDirect(builder_, &hash, &libraries);
  }

  std::vector<Offset<schema::RequiredPath>> write_required_paths() {
    std::vector<Offset<schema::RequiredPath>> required;
    for (const auto& [placeholder, is_name, cause, subject] : map_.requirements()) {
      required.push_back(schema::CreateRequiredPathDirect(
          builder_, placeholder, paths_[placeholder].c_str(), is_name, cause, subject.c_str()));
    }
    return required;
  }

  const Recording& recording_;
  const PathMap& map_;
  const Environment& environment_;
  const Observations& observations_ = recording_.observations;
  std::span<const std::string> paths_ = map_.job().paths;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset<schema::Fact>> facts_;
  Offset<schema::Libraries> libraries_;
  std::vector<AliasCandidate> candidates_;
  std::map<std::string, std::vector<std::string>> missing_;
  std::unordered_map<std::string, bool> exists_;
};

}  // namespace

std::vector<std::string> programs_sought(const Observations& observations,
                                         std::string_view search_path) {
  std::string first = normalize_path(split(search_path, ":").front());
  if (first == ".") first.clear();
  std::vector<std::string> names;
  for (const auto& [pattern, observation] : observations) {
    if (!pattern.starts_with('\0') && directory_name(pattern) == first)
      names.emplace_back(base_name(pattern));
  }
  return names;
}

std::string write_trace(const Recording& recording, const PathMap& paths,
                        const Environment& environment, const StreamConditions& streams) {
  return TraceWriter(recording, paths, environment).finish(streams);
}

}  // namespace kiln::toolchain
