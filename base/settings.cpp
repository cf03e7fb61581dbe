#include "base/settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "base/settings_file.hpp"

namespace kiln {
namespace {

using Text = std::string_view;

std::string parse_path(Text text) {
  if (text.empty()) fail("the path is empty");
  if (!is_within(text, "~")) return absolute_path(text);
  if (environment_value("HOME").empty()) fail("~ has no meaning, since HOME is not set");
  return absolute_path(concat(environment_value("HOME"), text.substr(1)));
}

size_t parse_choice(Text text, Text choices) {
  auto words = split(choices, "|");
  auto found = std::ranges::find(words, trim(text));
  if (found == words.end()) fail('"', text, "\" is not one of ", replace_all(choices, "|", ", "));
  return found - words.begin();
}

bool parse_switch(Text text) {
  if (trim(text) == "true" || trim(text) == "false") return trim(text) == "true";
  return parse_choice(text, "on|off") == 0;
}

std::vector<std::string> parse_list(Text text) {
  std::vector<std::string> items;
  for (Text item : split(text, ":,\n")) {
    if (!trim(item).empty()) items.emplace_back(trim(item));
  }
  return items;
}

/// Every user can read all that is below a root, by way of a build.
std::vector<std::string> parse_roots(Text text) {
  std::vector<std::string> roots = parse_list(text);
  for (std::string& root : roots) {
    if (!root.starts_with('/')) fail('"', root, "\" is not an absolute path");
    root = tidy_path(root);
    const std::string real = real_path(root).value_or(root);
    for (Text closed :
         {"/dev", "/etc", "/home", "/proc", "/root", "/run", "/sys", "/tmp", "/var"}) {
      if (is_within(closed, real)) fail(root, " would show ", closed, " to every user");
    }
  }
  return roots;
}

template <class Value>
Value positive(Value value) {
  if (value == Value{}) fail("it must be more than zero");
  return value;
}

constexpr Text path_modes = "auto|portable|exact";
constexpr Text tracers = "auto|seccomp|ptrace";
constexpr Text priorities = "normal|background";
constexpr Text log_levels = "debug|info|warning|error";

constexpr auto definitions = std::to_array<SettingDefinition>({
    {"dir", "DIR", "Where the private daemon keeps its store and socket",
     [](Settings& to, Text value) {
       to.dir = parse_path(value);
       to.socket.clear();  // Or one from a weaker source would win.
     }},
    {"socket", "PATH", "The daemon's socket; clients then start no daemon",
     [](Settings& to, Text value) { to.socket = parse_path(value); }},
    {"paths", path_modes, "Whether directories are part of the key and the output",
     [](Settings& to, Text value) { to.paths = PathMode(parse_choice(value, path_modes)); }},
    {"module_dir", "DIR", "Load modules from files kept here, for profilers",
     [](Settings& to, Text value) { to.module_dir = parse_path(value); }},
    {"tracer", tracers, "How compilers are traced",
     [](Settings& to, Text value) { to.tracer = TracerChoice(parse_choice(value, tracers)); }},
    {"priority", priorities, "Background builds start only when no others are queued",
     [](Settings& to, Text value) { to.background = parse_choice(value, priorities) == 1; }},
    {"sandbox", "on|off", "Whether a system daemon builds for everyone, from inputs sent to it",
     [](Settings& to, Text value) { to.sandbox = parse_switch(value); }},
    {"tag", "TEXT", "Labels these requests, for kiln report, export, warm and pin",
     [](Settings& to, Text value) {
       if (value.size() > max_tag_bytes) fail("it is longer than ", max_tag_bytes, " bytes");
       to.tag = value;
     }},
    {"max_size", "SIZE", "The most that stored results may take on disk",
     [](Settings& to, Text value) { to.max_size = positive(parse_size(value)); }},
    {"max_entries", "N", "The most results to store",
     [](Settings& to, Text value) { to.max_entries = positive(parse_count(value)); }},
    {"memory_cache", "SIZE", "The most that verified results may take in memory",
     [](Settings& to, Text value) { to.memory_cache = parse_size(value); }},
    {"jobs", "N", "How many compilers may run at once",
     [](Settings& to, Text value) { to.jobs = positive(parse_count(value)); }},
    {"memory_budget", "SIZE", "How much memory running compilers may be expected to take",
     [](Settings& to, Text value) { to.memory_budget = positive(parse_size(value)); }},
    {"time_limit", "TIME", "How long one compile may run",
     [](Settings& to, Text value) { to.time_limit = positive(parse_duration(value)); }},
    {"stall_timeout", "TIME", "How long a silent client or daemon is waited for",
     [](Settings& to, Text value) { to.stall_timeout = positive(parse_duration(value)); }},
    {"idle_timeout", "TIME", "How long a private daemon stays with nothing to do",
     [](Settings& to, Text value) { to.idle_timeout = positive(parse_duration(value)); }},
    {"failure_lifetime", "TIME", "How long a repeated compile error is served",
     [](Settings& to, Text value) { to.failure_lifetime = parse_duration(value); }},
    {"drain_timeout", "TIME", "How long running builds may go on after SIGTERM",
     [](Settings& to, Text value) { to.drain_timeout = parse_duration(value); }},
    {"log_level", log_levels, "How much the daemon logs",
     [](Settings& to, Text value) {
       to.log_level = split(log_levels, "|")[parse_choice(value, log_levels)];
     }},
    {"farm", "DIR", "This machine's credentials for a farm, from kiln farm init",
     [](Settings& to, Text value) { to.farm = parse_path(value); }},
    {"farm_compilers", "NAME,...", "Which compilers go to the farm, or are run for it",
     [](Settings& to, Text value) { to.farm_compilers = parse_list(value); }},
    {"farm_jobs", "N", "How many builds this machine may have on the farm at once",
     [](Settings& to, Text value) { to.farm_jobs = positive(parse_count(value)); }},
    {"farm_timeout", "TIME", "How long a silent worker is waited for",
     [](Settings& to, Text value) { to.farm_timeout = positive(parse_duration(value)); }},
    {"farm_queue_timeout", "TIME", "How long a build waits for a busy farm to begin it",
     [](Settings& to, Text value) { to.farm_queue_timeout = positive(parse_duration(value)); }},
    {"trusted_keys", "KEY,...", "Workers' public keys to accept, besides the farm's own",
     [](Settings& to, Text value) { to.trusted_keys = parse_list(value); }},
    {"toolchain_roots", "DIR,...", "More directories for the sandbox to show, read-only",
     [](Settings& to, Text value) { to.toolchain_roots = parse_roots(value); }, true},
    {"trusted_groups", "GROUP,...", "Groups whose members may be served each other's own builds",
     [](Settings& to, Text value) { to.trusted_groups = parse_list(value); }, true},
    {"user_max_size", "SIZE", "The most that one user's results may take",
     [](Settings& to, Text value) { to.user_max_size = positive(parse_size(value)); }, true},
    {"user_max_entries", "N", "The most results to store for one user",
     [](Settings& to, Text value) { to.user_max_entries = positive(parse_count(value)); }, true},
    {"user_max_connections", "N", "The most connections that one user may have",
     [](Settings& to, Text value) { to.user_max_connections = positive(parse_count(value)); },
     true},
    {"user_max_requests", "N", "The most requests that one user may have open",
     [](Settings& to, Text value) { to.user_max_requests = positive(parse_count(value)); }, true},
    {"sandbox_time_limit", "TIME", "How long one sandboxed build may run",
     [](Settings& to, Text value) { to.sandbox_time_limit = positive(parse_duration(value)); },
     true},
    {"sandbox_memory", "SIZE", "The most memory that its processes may hold together",
     [](Settings& to, Text value) { to.sandbox_memory = positive(parse_size(value)); }, true},
    {"sandbox_processes", "N", "The most processes and threads that it may have",
     [](Settings& to, Text value) { to.sandbox_processes = positive(parse_count(value)); }, true},
    {"sandbox_file_size", "SIZE", "The most that its inputs, or its outputs, may take",
     [](Settings& to, Text value) { to.sandbox_file_size = positive(parse_size(value)); }, true},
});

std::optional<Text> closest_setting(Text name) {
  std::vector<Text> names{"config"};
  for (const SettingDefinition& definition : definitions) names.push_back(definition.name);
  return closest_word(name, names);
}

void apply(Settings& settings, Text name, Text value, Text where) {
  auto definition = std::ranges::find(definitions, name, &SettingDefinition::name);
  if (definition == definitions.end()) {
    auto guess = closest_setting(name);
    fail(where, "unknown setting \"", name, '"',
         guess && guess != name ? concat("; did you mean \"", *guess, "\"?") : "");
  }
  try {
    definition->apply(settings, value);
  } catch (const std::runtime_error& error) {
    fail(where, "bad value for ", name, ": ", error.what());
  }
}

/// Where the XDG base directory specification puts things; empty with no home.
std::string base_directory(const char* variable, Text in_home) {
  if (Text value = environment_value(variable); value.starts_with('/')) return std::string(value);
  Text home = environment_value("HOME");
  return home.starts_with('/') ? concat(home, '/', in_home) : "";
}

void apply_file(Settings& settings, const NamedValues& overrides) {
  std::string path(environment_value("KILN_CONFIG"));
  for (const auto& [name, value] : overrides) {
    if (name == "config") path = value;
  }
  const bool named = !path.empty();
  path =
      named ? parse_path(path) : base_directory("XDG_CONFIG_HOME", ".config") + "/kiln/kiln.toml";
  auto text = try_read_file(path);
  if (!text && (named || (errno != ENOENT && errno != ENOTDIR && errno != EACCES))) {
    fail_errno("cannot read the settings file ", path);
  }
  if (!text) return;
  for (auto& [name, value, line] : parse_settings_file(*text, path)) {
    // A relative path starts at the file, not at wherever each program happens to run.
    if (is_path_setting(name) && !value.empty() && !value.starts_with('/') &&
        !is_within(value, "~")) {
      value = concat(directory_name(path), '/', value);
    }
    apply(settings, name, value, concat(path, ':', line, ": "));
  }
}

void apply_environment(Settings& settings) {
  NamedValues found;
  for (char** at = environ; at != nullptr && *at != nullptr; ++at) {
    const Text variable = *at;
    const size_t equals = variable.find('=');
    if (!variable.starts_with("KILN_") || equals >= variable.size() - 1) continue;
    std::string name(variable.substr(5, equals - 5));
    for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
    // Other programs may use the prefix, so only a near miss is taken for a mistake.
    auto meant = closest_setting(name);
    if (!meant || name == "config") continue;
    if (meant != name) {
      fail("unknown setting ", variable.substr(0, equals), "; did you mean ",
           setting_variable(*meant), '?');
    }
    found.emplace_back(name, variable.substr(equals + 1));
  }
  std::ranges::sort(found);  // "dir" before "socket".
  for (const auto& [name, value] : found)
    apply(settings, name, value, setting_variable(name) + ": ");
}

std::string default_dir() {
  std::string cache = base_directory("XDG_CACHE_HOME", ".cache");
  if (!cache.empty() && file_system_of(cache) != FileSystem::network) {
    for (const std::string& place : {cache, std::string(directory_name(cache))}) {
      if (struct stat status{}; stat(place.c_str(), &status) == 0) {
        if (status.st_uid == geteuid()) return cache + "/kiln";
        break;
      }
      if (!environment_value("XDG_CACHE_HOME").empty()) return cache + "/kiln";
    }
  }
  return concat("/var/tmp/kiln-", geteuid());
}

}  // namespace

Settings Settings::load(const NamedValues& overrides) {
  Settings settings;
  settings.overrides = overrides;
  apply_file(settings, overrides);
  apply_environment(settings);
  for (const auto& [name, value] : overrides) {
    if (name != "config") apply(settings, name, value, "");
  }
  settings.names_dir = !settings.dir.empty();
  if (!settings.names_dir) settings.dir = default_dir();
  return settings;
}

void Settings::prepare_dir() const {
  make_directories(dir);
  for (auto* look : {lstat, stat}) {
    struct stat status{};
    if (look(dir.c_str(), &status) != 0) fail_errno("cannot use ", dir);
    if (status.st_uid != geteuid() && status.st_uid != 0) {
      fail("cannot use ", dir, ": it belongs to another user");
    }
  }
}

std::span<const SettingDefinition> setting_definitions() { return definitions; }

bool is_path_setting(std::string_view name) {
  return name.ends_with("dir") || name == "socket" || name == "farm" || name == "config";
}

std::string setting_flag(std::string_view name) { return "--" + replace_all(name, "_", "-"); }

std::string setting_variable(std::string_view name) {
  std::string variable = concat("KILN_", name);
  for (char& letter : variable) letter = std::toupper(static_cast<unsigned char>(letter));
  return variable;
}

}  // namespace kiln
