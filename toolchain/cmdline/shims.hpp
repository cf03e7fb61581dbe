// Shims: symlinks to `kiln` that are named like compilers.
//
// `kiln shims DIR` also makes DIR/.kiln-shims/NAME for each, a symlink to the compiler that it
// stands for: a path, or just the name for one that is looked for along PATH each time.
//
// `kiln run` puts shims in mirrors. The mirror of /opt/env/bin is HOME/mirror-DIGITS/opt/env/bin.
// It and its parent have links to what the real two have, so that a path which a build derives from
// a shim's leads to the same file as if it were derived from the compiler's.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::toolchain {

/// Set for every compiler that Kiln starts, so that a launcher below it only passes the call on.
/// It lists the programs that the call has been through, which must not be chosen again.
inline constexpr const char* nested_variable = "KILN_NESTED";

inline constexpr std::string_view record_folder = ".kiln-shims";

/// How the last part of HOME begins, and how the name of a mirror's root is made.
inline constexpr std::string_view shim_home_name = "/kiln-shims";
inline constexpr std::string_view mirror_prefix = "/mirror-";
inline constexpr size_t mirror_digits = 12;
/// Added to a mirror's name, it names the directory that goes on PATH just before the real one.
inline constexpr std::string_view path_suffix = ".kiln-path";

/// Follows the launcher's path on the first line of a script that acts as a shim.
inline constexpr std::string_view script_option = "--shim";

/// In place of a compiler's path: the nvcc of CUDA_HOME, CUDA_PATH or PATH, or else `default_nvcc`.
inline constexpr std::string_view chosen_nvcc = "chosen/nvcc";
inline constexpr std::string_view default_nvcc = "/usr/local/cuda/bin/nvcc";

/// Whether the program is named as a well-known compiler is, with any target and version.
bool is_compiler_name(std::string_view program);
/// Whether it is a compiler by whose path builds find a toolkit: CUDA, ROCm, an MPI or the like.
bool is_part_of_toolkit(std::string_view program);

/// Makes the shim DIRECTORY/NAME. It replaces an earlier shim, and throws for any other file.
void make_shim(const std::string& directory, const std::string& compiler,
               const std::string& launcher);

/// The compiler that a shim, or a symlink to one, was made for, if that was given by its path.
std::optional<std::string> pinned_compiler(std::string shim);

/// What would have run, had there been no shim at this path. That is a bare name if the caller may
/// have searched PATH for it, and the same search finds the compiler. A link to a shim keeps its
/// own name, from which Clang takes its language and target.
std::string compiler_to_launch(const std::string& shim, bool may_be_searched);

/// If `program` is one of `kiln run`'s shims, turns each path through a mirror, in `words` and in
/// the environment, back into the real one. The compiler then gets the command that it would have
/// got without Kiln, and no output names a mirror.
void leave_mirrors(std::string_view program, std::vector<std::string>& words);

/// `search_path` less the directories that hold nothing but shims. A compiler that runs with this
/// finds itself and its tools as it would without Kiln.
std::string without_shim_directories(std::string_view search_path);

}  // namespace kiln::toolchain
