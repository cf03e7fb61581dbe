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
[[noreturn]] void run_farm_tool(std::vector<std::string> words);

// These are about `settings.tag`.
enum class ReportFormat { text, json, junit };
/// `against` is an earlier tag to compare it with, or empty.
int report(const Settings& settings, const std::string& against, ReportFormat format);
int export_bundle(const Settings& settings, const std::string& path);
int import_bundle(const Settings& settings, const std::string& path);
int pin(const Settings& settings, bool pinned);

struct Retargeting {
  std::vector<std::string> architectures;
  std::vector<std::string> compilers;
  std::string tag;  ///< For the new requests.
};
int warm(const Settings& settings, const Retargeting& retargeting);

}  // namespace kiln::command
