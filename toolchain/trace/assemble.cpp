#include "toolchain/trace/assemble.hpp"

#include <unordered_map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/compiler.hpp"
#include "toolchain/places.hpp"
#include "toolchain/trace/likeness.hpp"
#include "toolchain/trace/loader_cache.hpp"

namespace kiln::toolchain {
namespace {

using flatbuffers::Offset;

class Assembler {
 public:
  Assembler(const Sightings& sightings, std::span<const std::string> paths)
      : sightings_(sightings), paths_(paths) {}

  std::string finish(std::string_view search_path, const char* terminal) && {
    std::unordered_map<Digest, size_t> copies;
    for (const auto& [pattern, sighting] : sightings_) {
      if (sighting.digest) ++copies[*sighting.digest];
    }
    for (const auto& [pattern, sighting] : sightings_) {
      if (sighting.status.error == ENOENT && add_absence(pattern)) continue;
      if (sighting.only_by_loader && add_libraries(sighting)) continue;
      const auto index = static_cast<uint32_t>(facts_.size());
      if (sighting.status.kind == Kind::directory) {
        peers_.push_back({index, sighting.status.stamp, 0});
      } else if (sighting.digest && copies[*sighting.digest] > 1) {
        peers_.push_back({index, sighting.status.stamp, sighting.digest->prefix()});
      }
      add_fact(pattern, sighting);
    }

    const auto absences = write_absences();
    const auto programs = write_programs(search_path);
    const auto likenesses = find_likenesses(peers_);
    const auto path_hash = schema::hash_cast(Digest::of(search_path));
    builder_.Finish(schema::CreateTraceDirect(builder_, &facts_, &absences, &likenesses, &path_hash,
                                              &programs, terminal, libraries_));
    return schema::finished_bytes(builder_);
  }

 private:
  void add_fact(const std::string& pattern, const Sighting& sighting) {
    const Status& status = sighting.status;
    const auto path = builder_.CreateString(pattern);
    const auto link = sighting.link ? builder_.CreateString(*sighting.link) : 0;
    const auto hash = schema::hash_cast(sighting.digest.value_or(Digest{}));
    facts_.push_back(schema::CreateFact(
        builder_, path, status.kind, status.error != 0 ? status.error : sighting.read_error,
        sighting.digest ? &hash : nullptr, sighting.opened && status.kind == Kind::directory, link,
        sighting.dated ? status.stamp.modified_hash() : 0));
  }

  /// Whatever the cache said of a library, the loader went on to try a path that ends in its name.
  bool add_libraries(const Sighting& cache) {
    const std::string bytes = try_read_file(loader_cache_path).value_or("");
    std::set<std::string_view> names;
    for (const auto& [pattern, sighting] : sightings_) {
      if (sighting.opened && contains(base_name(pattern), ".so")) names.insert(base_name(pattern));
    }
    const auto digest = digest_libraries(bytes, names);
    if (!digest || Digest::of(bytes) != cache.digest) return false;
    const auto hash = schema::hash_cast(*digest);
    libraries_ = schema::CreateLibraries(
        builder_,
        builder_.CreateVectorOfStrings(std::vector<std::string>(names.begin(), names.end())),
        &hash);
    return true;
  }

  /// Files the path under the deepest directory that exists. Not so a dangling symlink, whose
  /// directory says nothing of its target, nor a place that is itself missing.
  bool add_absence(const std::string& pattern) {
    if (status_of(expand(pattern, paths_), Links::stop).error != ENOENT) return false;
    for (std::string_view below = pattern;;) {
      const std::string_view above = directory_name(below);
      if (above.empty() && below.starts_with('\0')) return false;
      const std::string directory(above.empty() ? "." : above);
      auto [known, is_new] = exists_.try_emplace(directory);
      if (is_new) known->second = status_of(expand(directory, paths_)).kind == Kind::directory;
      if (known->second) {
        absent_[directory].push_back(pattern.substr(below.size() - base_name(below).size()));
        return true;
      }
      if (above.empty() || above == "/") return false;
      below = above;
    }
  }

  std::vector<Offset<schema::Absences>> write_absences() {
    std::vector<Offset<schema::Absences>> groups;
    for (const auto& [directory, paths] : absent_) {
      Hasher hasher;
      for (const std::string& path : paths) hasher.field('p', path);
      const auto hash = schema::hash_cast(hasher.finish());
      const auto name = builder_.CreateString(directory);
      groups.push_back(
          schema::CreateAbsences(builder_, name, builder_.CreateVectorOfStrings(paths), &hash));
    }
    return groups;
  }

  std::vector<Offset<schema::Program>> write_programs(std::string_view search_path) {
    std::vector<Offset<schema::Program>> programs;
    for (const std::string& name : programs_sought(sightings_, search_path)) {
      const auto found = find_program(name, search_path);
      programs.push_back(schema::CreateProgramDirect(builder_, name.c_str(),
                                                     found ? tidy_path(*found).c_str() : ""));
    }
    return programs;
  }

  const Sightings& sightings_;
  std::span<const std::string> paths_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset<schema::Fact>> facts_;
  Offset<schema::Libraries> libraries_;
  std::vector<Peer> peers_;
  std::map<std::string, std::vector<std::string>> absent_;
  std::unordered_map<std::string, bool> exists_;
};

}  // namespace

std::vector<std::string> programs_sought(const Sightings& sightings, std::string_view search_path) {
  std::string first = tidy_path(split(search_path, ":").front());
  if (first == ".") first.clear();
  std::vector<std::string> names;
  for (const auto& [pattern, sighting] : sightings) {
    if (!pattern.starts_with('\0') && directory_name(pattern) == first)
      names.emplace_back(base_name(pattern));
  }
  return names;
}

std::string assemble_trace(const Sightings& sightings, std::span<const std::string> paths,
                           std::string_view search_path, const char* terminal) {
  return Assembler(sightings, paths).finish(search_path, terminal);
}

}  // namespace kiln::toolchain
