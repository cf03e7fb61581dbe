// Turns what a running compiler does into what its result depends on, and what it changed.
//
// A tracer sees a call's path but not its result, so the recorder looks for itself, while the
// compiler waits. It looks again at each later access and after the run: an input that differs at
// any of those times, even if it was changed back, keeps the result out of the cache.
//
// The compiler's own large programs and libraries are hashed only after the run, or before the run
// changes them. Runs that start together with an empty stat cache would otherwise all hash them.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "toolchain/runner/path_map.hpp"
#include "toolchain/trace/clock_recorder.hpp"
#include "toolchain/trace/descriptor_recorder.hpp"
#include "toolchain/trace/output_recorder.hpp"
#include "toolchain/trace/user_lookup_recorder.hpp"

namespace kiln::toolchain {

class TraceRecorder {
 public:
  /// `input` is as for DescriptorRecorder.
  TraceRecorder(const StagingArea& staging, PathMap& paths, const Environment& environment,
                StatCache& stat_cache, int input);

  [[nodiscard]] std::vector<int> watched_descriptors() const { return descriptors_.watched(); }
  void observe(const Access& access);
  void dont_cache(Reason reason, std::string detail) {
    recording_.dont_cache(reason, std::move(detail));
  }

  /// Whether an access would change a file that is not a temporary one.
  [[nodiscard]] bool is_lasting_change(const Access& access) const;
  /// Whether each program that expands macros has reported its uses of `__FILE__` and its kin.
  [[nodiscard]] bool saw_every_file_macro() const { return silent_preprocessors_ == 0; }
  /// Whether one has not, though the run read files in a directory that is left out of the key.
  [[nodiscard]] bool needs_preprocessing() const;

  /// The paths in the result are still the compiler's. See restate() in path_reach.hpp.
  Recording finish(bool has_printed) &&;

 private:
  void note(const Access& access, const std::string& path);
  void note_own(Access access);
  void read_content(const std::string& file, const std::string& path, Observation& observation);
  bool is_large_part_of_compiler(const Access& access, const std::string& path,
                                 const Status& status);
  void read_unread(const std::function<bool(const Status&)>& is_due);
  void note_opened(const Access& access, Observation& observation);
  void note_change(const Access& access, const std::string& path);
  void note_program(const Access& access);
  void note_start(pid_t process, bool is_watched);
  void note_notice(const Access& access);
  bool note_special(const Access& access);  ///< False if the access is to an ordinary path.
  void note_staged(const Access& access);
  [[nodiscard]] bool is_in_temporary_directory(const Access& access) const;
  void settle_mtimes();
  void recheck_inputs();

  const StagingArea& staging_;
  const schema::JobT& job_ = staging_.job();
  PathMap& paths_;
  const Environment& environment_;
  StatCache& stat_cache_;
  FileInspector inspector_{stat_cache_};
  std::string working_directory_ = working_directory();
  std::string temporary_directory_ = staging_.temporary_directory();
  std::set<std::string> library_directories_;  ///< Those of LD_LIBRARY_PATH.
  Recording recording_;
  OutputRecorder outputs_;
  VariableRecorder variables_{environment_};
  ClockRecorder clock_{job_.family == schema::Family::nvrtc};
  DescriptorRecorder descriptors_;
  UserLookupRecorder user_lookups_;
  std::set<std::string> unread_;  ///< The observations that have no digest yet.
  std::set<std::string> examined_by_scripts_;
  std::set<std::string> examined_modes_;
  std::set<std::string> cython_sources_;  ///< Those whose own use of `__FILE__` is still to come.
  int silent_preprocessors_ = 0;
  bool uses_clang_pch_ = false;
};

}  // namespace kiln::toolchain
