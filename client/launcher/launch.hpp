// Stands in for one run of a compiler.
#pragma once

#include <string>
#include <vector>

namespace kiln::launcher {

/// Returns the compiler's exit status, or becomes the compiler. Throws only if there is no such
/// compiler, or it cannot be run.
int launch(const std::string& compiler_name, const std::vector<std::string>& words);

}  // namespace kiln::launcher
