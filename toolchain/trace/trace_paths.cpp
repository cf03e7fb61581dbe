#include "toolchain/trace/trace_paths.hpp"

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {

std::vector<std::string> absent_paths(const schema::Trace& trace) {
  std::vector<std::string> patterns;
  for (const schema::MissingPaths* missing : *trace.missing()) {
    for (const flatbuffers::String* below : *missing->paths())
      patterns.push_back(normalize_path(concat(missing->directory()->str(), '/', below->str())));
  }
  return patterns;
}

std::vector<std::string> unwatched_paths(const schema::Trace& trace,
                                         std::span<const std::string> paths, StatusTable& watched) {
  std::vector<std::string> unwatched;
  ptrdiff_t room = 96 << 10;
  auto consider = [&](const flatbuffers::String* pattern) {
    std::string path = expand(pattern->string_view(), paths);
    if (!path.starts_with('/') || room <= 0 || watched.find(path)) return;
    room -= std::ssize(path);
    unwatched.push_back(std::move(path));
  };
  for (const schema::Fact* fact : *trace.facts()) consider(fact->path());
  for (const schema::MissingPaths* missing : *trace.missing()) consider(missing->directory());
  return unwatched;
}

}  // namespace kiln::toolchain
