// What a traced run read and wrote.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "toolchain/trace/file_inspector.hpp"
#include "toolchain/trace/output_bytes.hpp"
#include "toolchain/trace/variable_recorder.hpp"

namespace kiln::toolchain {

using schema::Reason;

/// A directory's stamp is left out: other programs may well write to the ones that are searched.
inline bool is_unchanged(const Status& before, const Status& now) {
  if (before.kind != now.kind || before.error != now.error) return false;
  return before.is_file() ? before.stamp == now.stamp : before.is_same_file(now);
}

/// What was found at a path before the run changed it, and how the compiler came to it.
struct Observation {
  Status status;
  std::optional<Digest> digest{};     ///< Of a file's bytes, or an opened directory's names.
  std::optional<Digest> origin{};     ///< See file_origin.hpp.
  int read_error = 0;                 ///< Why there is no digest.
  std::optional<std::string> link{};  ///< If the compiler asked: the symlink's target, or empty.
  bool opened = false;
  bool only_by_loader = true;  ///< Only the dynamic loader looked, as for its cache or its search.
  /// Only a compiler's own tools looked, which they do before they write over a file.
  bool only_by_tools = true;
  bool uses_mtime = false;
  bool resolved = false;  ///< The compiler may have come here by resolving symlinks.
  bool is_changed_by_run = false;
};
/// By path while the run lasts, and then by pattern.
using Observations = std::map<std::string, Observation>;

struct Uncacheable {
  Reason reason;
  std::string detail;
};

/// The run's net effect at one path.
struct FileChange {
  std::string path;
  schema::OutputEffect effect;
  OutputBytes bytes{};
  mode_t mode = 0;
};

struct PriorOutput {
  std::string path;
  std::string state;  ///< See output_state.hpp.
  int mode;
};

struct Recording {
  Observations observations;
  std::vector<FileChange> changes;  ///< In the order in which to make them.
  std::vector<PriorOutput> prior_outputs;
  std::vector<std::string> temporary_files;
  ConsultedVariables variables;
  std::optional<Uncacheable> uncacheable;  ///< Why the result cannot be cached.
  /// It ran something other than a known compiler's own tools.
  bool has_foreign_program = false;
  bool has_conflict = false;  ///< It did something that a tracer disturbs.

  /// Keeps the first reason.
  void dont_cache(Reason reason, std::string detail = "") {
    if (!uncacheable) uncacheable = {reason, std::move(detail)};
  }
};

}  // namespace kiln::toolchain
