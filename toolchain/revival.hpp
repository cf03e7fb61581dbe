// From a stored recipe back to the command that it came from, perhaps for another target.
#pragma once

#include <set>
#include <span>
#include <string>

#include "toolchain/plan.hpp"

namespace kiln::toolchain {

/// Puts the recipe's architecture options aside for whichever of `architectures` is of their kind,
/// and its compiler for whichever of `compilers` is. Gives those that it used.
std::set<std::string> retarget(schema::RecipeT& recipe, std::span<const std::string> architectures,
                               std::span<const std::string> compilers);

/// Gives this process the recipe's variables and working directory, so it must be one of its own.
/// Sources that are no longer where they were are written below `scratch`. The command refers to
/// the recipe. Throws, saying why, if it cannot be made again.
Command revive(const schema::RecipeT& recipe, const std::string& scratch);

}  // namespace kiln::toolchain
