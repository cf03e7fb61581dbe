// Works out a run's net effect on the file system.
//
// A tracer sees each call before it happens, and never its result. So this looks at a path when the
// run first changes it, and again after the run. What came and went in between was temporary.
#pragma once

#include <sys/stat.h>

#include <map>
#include <set>
#include <string>
#include <tuple>

#include "toolchain/trace/recording.hpp"
#include "toolchain/trace/system_calls.hpp"
#include "toolchain/trace/write_watch.hpp"

namespace kiln::toolchain {

class OutputRecorder {
 public:
  /// With `keeps_old_files`, restore() can undo the run. `may_lend` is as for OutputBytes.
  OutputRecorder(std::string temporary_directory, std::vector<std::string> arguments,
                 bool keeps_old_files, bool may_lend);

  /// What the result of a change depends on, besides what the run has done itself.
  enum class Dependence { nothing, old_file, directory };
  [[nodiscard]] Dependence dependence_of(const Access& access) const;
  /// Call for each access that changes files, after recording what it depends on.
  void note_change(const Access& access, Recording& recording);
  /// Call for each other access. True if the run itself has decided what is at the path.
  bool is_own(const Access& access, Recording& recording);

  /// Adds the changes to `recording`, and removes the observations that they make needless.
  void finish(Recording& recording);
  /// The names in a directory as they would be had the run changed nothing.
  [[nodiscard]] std::vector<std::string> names_before(const std::string& directory) const;
  void restore() const;

 private:
  /// A directory's device and inode, and a name in it. One file has many paths.
  using Key = std::tuple<uint64_t, uint64_t, std::string>;

  struct File {
    std::string path;
    struct stat before{};  ///< All zero if there was nothing.
    std::string old_bytes{};
    std::optional<size_t> watch{};
    size_t order = 0;
    bool is_exclusive = false;  ///< Its first change would have failed had anything been there.
    bool needs_old_file = false;
    bool is_only_appended = true;
    bool is_replaced = false;  ///< The old file is no longer at this path.
    std::vector<std::string> observed_as{};
  };

  [[nodiscard]] static std::optional<Key> key_of(const std::string& path);
  [[nodiscard]] const File* find(const std::string& path) const;
  File start(const Access& access, const Key& key, Recording& recording);
  [[nodiscard]] bool is_temporary(const File& file) const;
  std::optional<FileChange> change_of(const File& file, const struct stat& after,
                                      Recording& recording) const;

  std::string temporary_directory_;
  std::vector<std::string> arguments_;
  bool keeps_old_files_;
  bool may_lend_;
  std::map<Key, File> files_;
  std::set<std::string, std::less<>> names_;  ///< Of the files, to rule out most paths quickly.
  size_t changes_ = 0;
  bool is_renaming_open_file_ = false;  ///< Clang closes its output after it has renamed it.
  timespec start_{};
  WriteWatch watch_;
};

}  // namespace kiln::toolchain
