// Whether a trace holds in this process's own view of the file system.
#pragma once

#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "toolchain/cmdline/environment.hpp"
#include "toolchain/trace/batch_stat_check.hpp"
#include "toolchain/watch/status_table.hpp"

namespace kiln::toolchain {

/// Why a trace does not hold.
struct Difference {
  std::string path;  ///< The path that differs, if one does.
  std::string text;
  bool has_appeared = false;  ///< The path did not exist when the trace was recorded.
  schema::MissCause cause = schema::MissCause::file;
};

/// One look at the file system: each path is examined once, however many traces name it. So each
/// batch needs a new TraceChecker, or revalidate().
class TraceChecker {
 public:
  TraceChecker(StatCache& stat_cache, Environment environment)
      : stat_cache_(stat_cache), inspector_(stat_cache), environment_(std::move(environment)) {}

  using Change = std::optional<Difference>;
  using Paths = std::span<const std::string>;

  /// Nothing if the trace holds, and otherwise the first difference. `paths` are the
  /// caller's for the request's placeholders. A path that is among the `watched` is not looked at.
  Change difference(const schema::Trace& trace, Paths paths, StatusTable* watched = nullptr);

  /// The same for the part of the trace that is about the files that the run read.
  Change file_difference(const schema::Trace& trace, Paths paths);

  /// Whether a call to difference() has depended on its `paths`, since this was last asked.
  bool used_placeholders() { return std::exchange(used_placeholders_, false); }
  [[nodiscard]] const Environment& environment() const { return environment_; }

  /// Examines every path again. True if that alone shows that each trace that held still does:
  /// nothing differs, and stamps vouched for everything.
  bool revalidate();

 private:
  struct Seen {
    std::optional<Status> itself;
    std::optional<Status> followed;
    std::optional<std::string> link;
    std::optional<Digest> digest;
  };

  /// Makes `path_` the expansion of `pattern`, and gives what is known of it.
  Seen& visit(std::string_view pattern, Paths paths);
  std::optional<PathStatus> find_watched(std::string_view path);
  /// A copy that lasts as long as this, and ends in NUL.
  std::string_view keep(const std::string& path);
  std::vector<Expectation> expectations_of(const schema::Trace& trace, Paths paths);
  const Status& status(Seen& seen, Links links);

  Change check_paths(const schema::Trace& trace, Paths paths);
  Change check(const schema::Fact& fact, Paths paths);
  Change check(const schema::MissingPaths& missing, Paths paths);
  Change check(std::span<const Expectation> group, const schema::Trace& trace, Paths paths);
  Change check_aliases(const schema::Trace& trace, Paths paths);
  Change check_programs(const schema::Trace& trace);

  StatCache& stat_cache_;
  FileInspector inspector_;
  Environment environment_;
  std::pmr::monotonic_buffer_resource memory_{size_t{48} << 10};
  std::pmr::unordered_map<std::string_view, Seen> seen_{256, &memory_};  ///< Keys end in NUL.
  std::string path_;
  StatusTable* watched_ = nullptr;  ///< Only during a call of difference().
  bool has_checked_ = false;
  bool used_placeholders_ = false;
  bool looked_beyond_stamps_ = false;
};

}  // namespace kiln::toolchain
