// The error that a person reads when a build fails.
#pragma once

#include <string>

#include "base/settings.hpp"
#include "client/completion.hpp"

namespace kiln::client {

/// "OP: CAUSE", safe to print.
std::string describe_failure(const Request& request, std::string_view cause);

/// Also writes the command, the whole log and the numbered source to a file, which it names.
std::string describe_failure(const Request& request, const toolchain::Command& command,
                             const Completion& completion, const Settings& settings);

}  // namespace kiln::client
