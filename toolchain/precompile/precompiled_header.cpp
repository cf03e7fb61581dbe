#include "toolchain/precompile/precompiled_header.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "schema/codec.hpp"
#include "toolchain/trace/trace_paths.hpp"

namespace kiln::toolchain {

void PrecompiledHeader::add_to(Launch& launch, const StagingArea& staging) const {
  const std::string directory = staging.scratch_path() + "/precompiled";
  const std::string link = concat(directory, '/', name, ".gch");
  make_directories(std::string(directory_name(link)));
  // Without the link the compiler reads the headers as usual.
  std::ignore = symlink(path.c_str(), link.c_str());
  // With -pipe the assembler works while the compiler does.
  launch.arguments.insert(
      launch.arguments.begin() + 1,
      {"-I" + directory, concat("-ffile-prefix-map=", scratch, '=', fixed_root), "-pipe"});
}

void PrecompiledHeader::add_to(Recording& recording, const schema::JobT& job) const {
  const auto& seen = schema::view<schema::Trace>(trace, "trace");
  for (const schema::Fact* fact : *seen.facts()) {
    const auto [row, is_new] = recording.observations.try_emplace(fact->path()->str());
    Observation& observation = row->second;
    if (is_new) {
      observation.status = status_of(expand(row->first, job.paths));
      observation.status.kind = fact->kind();
      observation.status.error = fact->kind() == Kind::none ? fact->error() : 0;
      observation.read_error = fact->error();
      observation.only_by_loader = false;
    }
    if (fact->link() != nullptr) observation.link = fact->link()->str();
    if (fact->hash() == nullptr) continue;
    const auto digest = schema::hash_cast<Digest>(*fact->hash());
    if (observation.digest.value_or(digest) != digest)
      recording.dont_cache(Reason::input_changed, expand(row->first, job.paths));
    observation.digest = digest;
    observation.opened |= is_new || fact->listed();
  }
  for (const std::string& pattern : absent_paths(seen)) {
    recording.observations.try_emplace(
        pattern, Observation{.status = {ENOENT, Kind::none, false, {}}, .only_by_loader = false});
  }
  for (const flatbuffers::String* variable : *seen.variables()->names())
    recording.variables.names.emplace(variable->str());
}

}  // namespace kiln::toolchain
