// Builds several combinable commands with one run of the compiler. Each gets the whole output, and
// the run's trace, which covers all that its own run would have looked at.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "toolchain/key/plan.hpp"
#include "toolchain/runner/outcome.hpp"

namespace kiln::client {

/// Whether `source` is as detail::combinable returned it.
bool is_combinable(std::string_view source);

/// A number for each command, which is the same for those that can be built together. It is zero
/// for one that is not combinable.
std::vector<uint32_t> groups_of(std::span<const toolchain::Command> commands);

std::string combined_source(std::span<const std::string_view> sources);

/// Whether a combined run's result is good for each of its sources. An error or a warning is not,
/// since it is about one of them. Nor is a module with a symbol that the loader may not find.
bool serves_each(const toolchain::RunResult& combined);

/// One command's copy of the result of a run that built `count`.
toolchain::RunResult share_of(const toolchain::RunResult& combined, size_t count);

}  // namespace kiln::client
