// Where `kiln run` keeps its shims. Build trees and frameworks remember their compiler's path, so a
// compiler always gets the same one, and it is not in the cache, which may be deleted at any time.
//
// Builds also derive other paths from a compiler's: `dirname $CC`/ar, or CUDA's headers from where
// nvcc is. So a shim stands in a mirror (see toolchain/cmdline/shims.hpp) of its compiler's `bin`.
#pragma once

#include <string>
#include <vector>

namespace kiln::cli {

/// Every function makes what is missing, and throws if it cannot. Any number of processes may
/// call them at once.
class ShimHome {
 public:
  /// Takes the first directory that will do, of the user's own and then temporary ones.
  ShimHome();

  [[nodiscard]] const std::string& launcher() const { return launcher_; }

  /// `search_path` with shims just before each directory that has compilers, so that every name
  /// still leads to the same program.
  [[nodiscard]] std::string with_shims(std::string_view search_path) const;
  /// A shim for the compiler at this absolute path, in a mirror of all that is beside it.
  [[nodiscard]] std::string shim_for(const std::string& compiler) const;
  /// `command` with a shim in place of its compiler, if it names that by an absolute path, as
  /// "/opt/bin/gcc -pthread" does.
  [[nodiscard]] std::string through_shim(const std::string& command) const;
  /// A shim for whichever nvcc a framework would choose at the time of the call.
  [[nodiscard]] std::string shim_for_chosen_nvcc() const;
  /// The directory of that kind which is named after `identity`.
  [[nodiscard]] std::string directory_for(std::string_view kind, std::string_view identity) const;

 private:
  [[nodiscard]] std::string mirror(const std::string& directory, std::string_view identity) const;
  [[nodiscard]] std::string mirror_with_shims(const std::string& directory,
                                              const std::vector<std::string>& compilers,
                                              std::string_view identity) const;
  [[nodiscard]] std::string shims_for_path(const std::string& directory,
                                           const std::vector<std::string>& compilers) const;
  void update_shims(const std::string& directory, const std::vector<std::string>& compilers,
                    const std::string& shims) const;
  [[nodiscard]] std::string launcher_for(const std::string& compiler) const;

  std::string launcher_;
  std::string path_;
};

/// The names of the well-known compilers in a directory.
std::vector<std::string> compilers_in(const std::string& directory);
/// Whether this is the launcher, or a link that leads to it.
bool is_shim(const std::string& path);

}  // namespace kiln::cli
