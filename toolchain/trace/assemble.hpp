// Writes sightings down as a Trace.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "toolchain/trace/recorder.hpp"

namespace kiln::toolchain {

/// The names that may have been looked for along PATH. Every such search begins in its first
/// directory.
std::vector<std::string> programs_sought(const Sightings& sightings, std::string_view search_path);

/// `paths` are the caller's for the request's places, and `search_path` is the run's PATH.
/// `terminal` is null if it does not matter.
std::string assemble_trace(const Sightings& sightings, std::span<const std::string> paths,
                           std::string_view search_path, const char* terminal);

}  // namespace kiln::toolchain
