// Puts what a run printed and wrote into its report, in a form that suits other callers' paths.
#pragma once

#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "toolchain/runner/path_map.hpp"
#include "toolchain/trace/recording.hpp"

namespace kiln::toolchain {

void gather_streams(std::string_view out, std::string_view err, PathMap& paths,
                    schema::ReportT& report);

/// Lists the outputs in `report`, and gives their sealed files. `recording` has been restated. A
/// launcher's outputs are its changes, and a library's is the one in the staging area.
std::vector<Fd> gather_outputs(Recording& recording, PathMap& paths, schema::ReportT& report);

}  // namespace kiln::toolchain
