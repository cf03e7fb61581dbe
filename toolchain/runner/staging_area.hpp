// Where one job's compiler finds its files, and the command that runs it there.
//
// A launcher's command needs nothing: it runs with the caller's own paths. A library's command, a
// sandboxed one and one with portable paths have a scratch directory:
//
//   SCRATCH/tmp/          the compiler's TMPDIR
//   SCRATCH/source/NAME   source that came as text
//   SCRATCH/out/NAME      a library's output
//   SCRATCH/dirs/N        with portable paths, a symlink to each directory that is not in the key
//
// A path through one of those links gets a fixed name by mapping SCRATCH to /kiln.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"
#include "schema/job_generated.h"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/runner/scratch_directory.hpp"

namespace kiln::toolchain {

using schema::PathRole;

/// What outputs call the scratch directory, with portable paths.
inline constexpr std::string_view fixed_root = "/kiln";

class StagingArea {
 public:
  /// In a sandbox nothing else is about, so the scratch directory has the same name every time.
  /// Elsewhere it has a new one, or else `scratch`.
  explicit StagingArea(const schema::JobT& job, bool sandboxed = false,
                       const std::string& scratch = "");
  StagingArea(const StagingArea&) = delete;
  StagingArea& operator=(const StagingArea&) = delete;

  [[nodiscard]] const schema::JobT& job() const { return job_; }
  // One of these three holds. toolchain/key/path_keying.hpp explains them.
  [[nodiscard]] bool is_exact() const { return !job_.request->directory.empty(); }
  [[nodiscard]] bool has_fixed_names() const { return !is_exact() && job_.request->fixed_names; }
  [[nodiscard]] bool is_movable() const { return !is_exact() && !job_.request->fixed_names; }
  [[nodiscard]] bool is_sandboxed() const { return sandboxed_; }
  /// Whether the compiler has the caller's descriptors, and leaves its files for the caller.
  [[nodiscard]] bool is_in_place() const { return job_.streams != nullptr; }
  [[nodiscard]] bool is_cuda() const {
    return job_.family == schema::Family::nvcc || job_.family == schema::Family::nvrtc;
  }

  /// Where the compiler finds each placeholder's path.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }
  [[nodiscard]] PathRole role_of(size_t placeholder) const {
    return job_.request->placeholders.at(placeholder)->role;
  }
  [[nodiscard]] const std::string& temporary_directory() const { return paths_[tmp_placeholder]; }
  /// Only for a job that has a scratch directory.
  [[nodiscard]] const std::string& scratch_path() const { return scratch_.value().path(); }
  [[nodiscard]] bool is_staged(std::string_view path) const {
    return scratch_ && is_within(path, scratch_->path());
  }

  /// The compiler's command and environment.
  [[nodiscard]] Launch launch() const;
  /// The same, with response files expanded.
  [[nodiscard]] Launch expanded_launch() const;

  /// A path that the compiler used, with a placeholder for a staged link; nothing if only the
  /// staging area has it. `of_link` says that a symlink at its end was not followed.
  [[nodiscard]] std::optional<std::string> pattern_of(const std::string& path, bool of_link) const;
  /// For a path beside a source with a random name: the pattern of the one beside the real source.
  [[nodiscard]] std::optional<std::string> beside_source(const std::string& path) const;
  /// The placeholder for each path that the staging area has made up.
  [[nodiscard]] std::vector<PathBinding> bindings() const;
  /// Whether an output has a staging path that stands for one of the caller's.
  [[nodiscard]] bool shows_in(std::string_view output) const;
  /// Whether the compiler left something beside a library's output.
  [[nodiscard]] bool has_stray_outputs() const;

 private:
  std::string set_up(size_t placeholder);
  [[nodiscard]] std::vector<std::string> mapping_options() const;

  const schema::JobT& job_;
  bool sandboxed_;
  std::optional<ScratchDirectory> scratch_;
  std::vector<std::string> paths_;
};

}  // namespace kiln::toolchain
