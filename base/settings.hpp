// The settings that clients and the daemon share. docs/settings.md describes each.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace kiln {

enum class PathMode { automatic, portable, exact };
enum class TracerChoice { automatic, seccomp, ptrace };
enum class TierAccess { write, read };

/// The socket that clients try first when their settings name no daemon.
inline constexpr const char* system_socket = "/run/kiln/socket";

inline constexpr std::string_view bucket_scheme = "s3://";

inline constexpr size_t max_tag_bytes = 200;

using NamedValues = std::vector<std::pair<std::string, std::string>>;

struct Endpoint {
  std::string address;  ///< IPv4 or IPv6, in numbers.
  uint16_t port = 0;

  [[nodiscard]] std::string text() const;
  bool operator==(const Endpoint&) const = default;
};

/// The folder of a private daemon's store in which compiles keep their precompiled headers.
inline constexpr const char* header_folder_name = "precompiled";

struct Settings {
  /// The defaults, then the settings file, then KILN_* variables, then `overrides`, among which
  /// "config" names the file. Throws for a bad name or value, saying where it was written.
  static Settings load(const NamedValues& overrides = {});

  [[nodiscard]] std::string socket_path() const {
    return socket.empty() ? dir + "/socket" : socket;
  }
  [[nodiscard]] std::string store_path() const { return dir + "/store"; }
  /// Whether they rule out the system daemon, unless they name its socket.
  [[nodiscard]] bool needs_private_daemon() const { return names_dir || !tier.empty(); }
  /// Where a setting was given: "FILE:LINE", a variable, a flag, or "default".
  [[nodiscard]] std::string source_of(std::string_view name) const;
  /// Creates `dir`. Throws if it is another user's.
  void prepare_dir() const;

  std::string dir;
  std::string socket;      ///< When set, clients start no daemon.
  bool names_dir = false;  ///< `dir` is not just the default.
  std::string module_dir;
  PathMode paths = PathMode::automatic;
  TracerChoice tracer = TracerChoice::automatic;
  bool background = false;
  bool sandbox = true;
  std::string tag;

  std::string tier;  ///< A folder, or s3://BUCKET/PREFIX. Empty for none.
  TierAccess tier_access = TierAccess::write;
  std::string tier_key;  ///< A file. Empty only if there is no home for the default.
  std::vector<std::string> tier_read_keys;
  uint64_t tier_max_size = uint64_t{20} << 30;
  Duration tier_timeout = std::chrono::milliseconds(1500);

  uint64_t max_size = uint64_t{10} << 30;
  uint64_t max_entries = 200'000;
  uint64_t memory_cache = uint64_t{64} << 20;
  uint64_t jobs = 0;                      ///< Zero: one for each processor.
  uint64_t memory_budget = 0;             ///< Zero: three quarters of the memory.
  Duration time_limit = Duration::max();  ///< None.
  Duration stall_timeout = std::chrono::seconds(10);
  Duration idle_timeout = std::chrono::minutes(15);
  Duration failure_lifetime = std::chrono::hours(24);
  Duration drain_timeout = std::chrono::seconds(30);
  std::string log_level = "info";
  std::optional<Endpoint> http;

  std::string farm;  ///< A directory of credentials.
  std::vector<std::string> farm_compilers;
  uint64_t farm_jobs = 32;
  Duration farm_timeout = std::chrono::seconds(5);
  Duration farm_queue_timeout = std::chrono::seconds(30);
  std::vector<std::string> trusted_keys;

  // For a system daemon or a worker.
  std::vector<std::string> toolchain_roots;
  std::vector<std::string> trusted_groups;
  uint64_t user_max_size = 0;     ///< Zero: a quarter of `max_size`.
  uint64_t user_max_entries = 0;  ///< Zero: a quarter of `max_entries`.
  uint64_t user_max_connections = 1024;
  uint64_t user_max_requests = 10'000;
  Duration sandbox_time_limit = std::chrono::minutes(10);
  uint64_t sandbox_memory = uint64_t{8} << 30;
  uint64_t sandbox_processes = 256;
  uint64_t sandbox_file_size = uint64_t{256} << 20;

  std::string file;          ///< The settings file that was looked for.
  std::string default_file;  ///< The settings file to use unless one is named. Empty with no home.
  NamedValues sources;       ///< Where each setting was given, the strongest source last.
  NamedValues overrides;     ///< As given to load(), to pass on to a daemon.
};

/// Which programs use a setting.
enum class Audience { client, both, daemon, system };

struct SettingCodec {
  void (*apply)(Settings&, std::string_view value);
  /// The value as it could be written. Empty if there is none, or if Kiln works it out.
  std::string (*show)(const Settings&);
};

struct SettingDefinition {
  std::string_view name;
  std::string_view placeholder;
  std::string_view help;
  SettingCodec codec;
  Audience audience = Audience::daemon;
};
std::span<const SettingDefinition> setting_definitions();

/// A path setting's value as an absolute path. `text` may start with "~".
std::string parse_path(std::string_view text);
/// Whether this value of the setting is a path.
bool is_path_setting(std::string_view name, std::string_view value);
/// "max_size" as the flag "--max-size".
std::string setting_flag(std::string_view name);
/// "max_size" as the variable "KILN_MAX_SIZE".
std::string setting_variable(std::string_view name);

}  // namespace kiln
