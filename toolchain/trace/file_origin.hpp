// Files that differ in their bytes but not in their effect.
//
// Such files have the same origin, which is a digest. A key names one by its origin, and a trace
// that read one accepts any other with that origin. There are three kinds:
//
//   - GCC's precompiled headers. It never writes the same one twice, and each names its directory.
//     The origin is a digest of the request and the inputs that made it.
//   - Objects whose debugging information differs only in the working directory, which Kiln has put
//     in. A link of them can then move as they did.
//   - Generated sources that differ only in their opening comment (see cmdline/frameworks.hpp).
//
// The first two are remembered in the stat cache when they are made, so forgetting one costs a hit.
#pragma once

#include <optional>
#include <string>

#include "schema/job_generated.h"
#include "toolchain/trace/stat_cache.hpp"

namespace kiln::toolchain {

/// An origin is recalled only for the same bytes at the same path, in the same working directory.
/// So the paths within the file are those of its user's own tree.
void remember_origin(StatCache& stat_cache, const std::string& path, const Digest& content,
                     const Digest& origin);

/// The origin of the file at `path`, whose digest is `content`, if it has one.
std::optional<Digest> origin_of(StatCache& stat_cache, const std::string& path,
                                const Digest& content);

/// Whether a command with movable paths takes an input of this kind by its origin. Clang's
/// debugging information has a checksum of each source.
bool is_keyed_by_origin(std::string_view path, schema::Family family);

/// The origin of a source, if it is a generated one.
std::optional<Digest> origin_of_source(std::string_view text);

}  // namespace kiln::toolchain
