// The variables with which `kiln run` leads a build's compilers through Kiln. None of them changes
// which compiler runs: in particular CC stays unset if it was, since it is make's default too.
#pragma once

#include "base/settings.hpp"
#include "client/cli/shim_home.hpp"

namespace kiln::cli {

/// The variables to set for `command`. Throws if the shims cannot be made.
NamedValues compiler_routes(const ShimHome& home, const std::string& command);

}  // namespace kiln::cli
