// Lists the paths in a trace.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "toolchain/watch/status_table.hpp"

namespace kiln::toolchain {

/// The patterns of the paths that the run looked for in vain.
std::vector<std::string> absent_paths(const schema::Trace& trace);

/// The absolute paths that a check of the trace looks at, but for those that are `watched`. It
/// gives only as many as a socket takes at once, since a launcher does not stay to send the rest.
/// `paths` are the caller's for the placeholders.
std::vector<std::string> unwatched_paths(const schema::Trace& trace,
                                         std::span<const std::string> paths, StatusTable& watched);

}  // namespace kiln::toolchain
