// Lists the paths in a trace.
#pragma once

#include <string>
#include <vector>

#include "schema/trace_generated.h"

namespace kiln::toolchain {

/// The patterns of the paths that the run looked for in vain.
std::vector<std::string> absent_paths(const schema::Trace& trace);

}  // namespace kiln::toolchain
