// The paths that a job's key leaves out, and those of them that its result turns out to depend on.
//
// Another caller with the same key has other paths for the same placeholders. Where a path only
// labels something, as in a diagnostic, the result stores a pattern. Where it may have had any
// other effect, the result requires it: the trace then holds only for a caller with the same path.
// A job with portable paths can require none, and has to be run again with exact ones.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/runner/staging_area.hpp"

namespace kiln::toolchain {

using schema::MissCause;

class PathMap {
 public:
  struct Requirement {
    uint32_t placeholder;
    bool is_name;
    MissCause cause;
    std::string subject;  ///< The path can follow it, as in "__FILE__ names the directory".
  };

  /// An option stands for a variable too. A moved object names the working directory as such.
  enum class Given { option, file, moved_object };

  explicit PathMap(const StagingArea& staging);

  [[nodiscard]] const StagingArea& staging() const { return staging_; }
  [[nodiscard]] const schema::JobT& job() const { return staging_.job(); }

  /// A keyed directory is the same for every caller with this key.
  void add_keyed_directory(const std::string& directory);
  [[nodiscard]] bool is_keyed(std::string_view path) const;

  /// If `path` goes up from the working directory or a movable one, then the directory above moves
  /// too.
  void note_climb(std::string_view path);

  /// The placeholder of the movable directory that `path` is spelt as lying in.
  [[nodiscard]] std::optional<size_t> directory_of(std::string_view path) const;
  /// Whether a directory is not keyed, and is on the way to a placeholder's path.
  [[nodiscard]] bool leads_to_placeholder(std::string_view directory) const;
  /// A path that the compiler used, as a pattern. With `is_resolved` it may be a real path.
  [[nodiscard]] std::string pattern_of_path(const std::string& path, bool is_resolved) const;
  /// The inverse: how a pattern in the request is spelt among the run's observations.
  [[nodiscard]] std::string traced_path(const std::string& pattern) const;
  [[nodiscard]] bool is_input(const std::string& path) const { return inputs_.contains(path); }
  /// Whether `path` is an output whose path is left out of the key.
  [[nodiscard]] bool is_output(std::string_view path) const;

  /// The pattern of a diagnostic, a depfile or the like, which `subject` names. It requires each
  /// path that it cannot replace with certainty.
  std::string pattern_of_text(std::string_view text, std::string_view subject,
                              bool is_depfile = false);
  /// Makes pattern_of_text() replace the directory of this temporary file.
  void add_temporary_file(const std::string& path);
  /// Whether `bytes` mention a directory that is not in the key.
  [[nodiscard]] bool is_mentioned(std::string_view bytes) const;

  void require(size_t placeholder, MissCause cause, std::string_view subject, bool is_name = false);
  /// Requires every directory and output.
  void require_all(MissCause cause, std::string_view subject);
  /// Requires each directory that `bytes` mention.
  void require_mentioned(std::string_view bytes, MissCause cause, std::string_view subject);
  /// Requires what an output of the run mentions: directories, and outputs' paths or names.
  void require_written(std::string_view bytes, std::string_view subject);
  /// The same for what the run was given. The compiler may have come to a directory through such a
  /// mention, and would for another caller too.
  void require_given(std::string_view bytes, std::string_view subject, Given kind);
  /// Says that the working directory's path may be in the result for a reason other than being
  /// that.
  void note_working_directory_named() { is_working_directory_named_ = true; }
  [[nodiscard]] const std::vector<Requirement>& requirements() const { return requirements_; }

  void need_exact_paths() { needs_exact_paths_ = true; }
  [[nodiscard]] bool needs_exact_paths() const { return needs_exact_paths_; }
  void need_plain_paths() { needs_plain_paths_ = true; }
  [[nodiscard]] bool needs_plain_paths() const { return needs_plain_paths_; }

  /// Notes a path that has reached the result. One that no placeholder or key accounts for may have
  /// come from a precompiled header, and then only that very header will do.
  void note_path_in_result(std::string_view path);
  [[nodiscard]] bool has_other_path_in_result() const { return has_other_path_in_result_; }

 private:
  struct Directory {
    std::string path;
    size_t placeholder;
    bool is_spelt;        ///< The compiler is given this spelling. Otherwise it is the real path.
    std::string climb{};  ///< For a directory above the placeholder's: "/.." for each level.
  };

  [[nodiscard]] size_t keyed_depth(std::string_view path) const;
  /// The deepest directory that holds `path`.
  [[nodiscard]] const Directory* deepest_of(std::string_view path) const;
  /// Calls `found` with each offset at which a directory's first component stands.
  void find_roots(std::string_view bytes, const std::function<void(size_t)>& found) const;
  [[nodiscard]] const Directory* mention_at(std::string_view bytes, size_t at) const;

  const StagingArea& staging_;
  std::vector<Directory> directories_;
  std::set<std::string> roots_;  ///< The directories' first components.
  std::vector<size_t> outputs_;
  std::set<std::string> inputs_;
  std::set<std::string, std::less<>> keyed_directories_;
  std::vector<PathBinding> bindings_;
  std::vector<Requirement> requirements_;
  bool is_working_directory_named_ = false;
  bool needs_exact_paths_ = false;
  bool needs_plain_paths_ = false;
  bool has_other_path_in_result_ = false;
};

}  // namespace kiln::toolchain
