#include "toolchain/trace/trace_paths.hpp"

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {

std::vector<std::string> absent_paths(const schema::Trace& trace) {
  std::vector<std::string> patterns;
  for (const schema::MissingPaths* missing : *trace.missing()) {
    for (const flatbuffers::String* below : *missing->paths())
      patterns.push_back(normalize_path(concat(missing->directory()->str(), '/', below->str())));
  }
  return patterns;
}

}  // namespace kiln::toolchain
