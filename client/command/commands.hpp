// The subcommands of `kiln`. Each returns the exit status, or throws.
#pragma once

#include <string>

#include <kiln/client.hpp>

#include "base/settings.hpp"

namespace kiln::command {

int compile(const NamedValues& overrides, const Request& request, const std::string& output);
int make_shims(const std::string& directory, std::vector<std::string> compilers);
int run_with_shims(const Settings& settings, const std::vector<std::string>& command);
int show_statistics(const Settings& settings, bool wants_json);
int stop_daemon(Settings settings);

}  // namespace kiln::command
