// Encodes a run's observations as a Trace.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "toolchain/runner/path_map.hpp"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

/// The names that a run may have looked for along PATH: those it tried in the first directory.
std::vector<std::string> programs_sought(const Observations& observations,
                                         std::string_view search_path);

/// Which callers' streams a run's printing would be the same for.
struct StreamConditions {
  const char* terminal = nullptr;  ///< Null if that does not matter.
  schema::StreamUse use = schema::StreamUse::any;
};

/// `environment` and the paths in `paths` are those of the run's caller.
std::string write_trace(const Recording& recording, const PathMap& paths,
                        const Environment& environment, const StreamConditions& streams);

}  // namespace kiln::toolchain
