#include "client/cli/shim_home.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "toolchain/cmdline/compiler.hpp"
#include "toolchain/cmdline/shims.hpp"

namespace kiln::cli {
namespace {

using Names = std::vector<std::string>;

/// Candidates, best first: the XDG data directory, and then temporary directories, for a user whose
/// home cannot be written.
Names possible_homes() {
  using toolchain::shim_home_name;
  Names homes;
  if (const auto data = environment_value("XDG_DATA_HOME"); data.starts_with('/'))
    homes.push_back(normalize_path(concat(data, shim_home_name)));
  if (const auto home = environment_value("HOME"); home.starts_with('/'))
    homes.push_back(normalize_path(concat(home, "/.local/share", shim_home_name)));
  for (const char* shared : {"/var/tmp", "/tmp"})
    homes.push_back(concat(shared, shim_home_name, '-', geteuid()));
  return homes;
}

/// Nobody else must be able to put a program on this user's PATH. Nor should root, under `sudo`,
/// leave its own directories in a user's home.
void make_own_directory(const std::string& path) {
  auto owner_of = [](const std::string& file) -> std::optional<uid_t> {
    struct stat status{};
    return lstat(file.c_str(), &status) == 0 ? std::optional(status.st_uid) : std::nullopt;
  };
  std::string existing = path;
  while (!owner_of(existing) && existing.size() > 1) existing = directory_name(existing);
  if (owner_of(existing) == geteuid() || owner_of(existing) == 0U) make_directories(path);
  if (owner_of(path) != geteuid()) fail("cannot use ", existing, ": it belongs to another user");
}

/// Whether builds look for this program beside a compiler. Only these go on PATH with shims, since
/// other programs, such as a virtual environment's Python, mind which path they are run by.
bool is_build_tool(std::string_view name) {
  constexpr auto tools = std::to_array<std::string_view>(
      {"ar",       "as",        "ld",      "lld",       "nm",    "objcopy",  "objdump",
       "ranlib",   "readelf",   "strip",   "gcov",      "llvm",  "ptxas",    "cuobjdump",
       "nvdisasm", "nvlink",    "nvprune", "fatbinary", "bin2c", "cudafe++", "cu++filt",
       "crt",      "hipconfig", "mpiexec", "mpirun"});
  return name == "nvcc.profile" || name.starts_with("clang-scan-deps") ||
         std::ranges::any_of(split(name.substr(0, name.find('.')), "-"),
                             [&](std::string_view part) { return among(part, tools); });
}

/// Links each of `names` that `mirror` lacks to its namesake in `directory`.
void link_missing(const std::string& directory, const Names& names, const std::string& mirror) {
  const Names present = names_in(mirror);
  for (const std::string& name : names) {
    if (name == toolchain::record_folder || std::ranges::binary_search(present, name)) continue;
    const std::string link = concat(mirror, '/', name);
    if (symlink(concat(directory, '/', name).c_str(), link.c_str()) != 0 && errno != EEXIST)
      fail_errno("cannot create ", link);
  }
}

bool is_mirrorable(const std::string& directory) {
  return directory.starts_with('/') && directory != "/" && !contains(directory + '/', "/../");
}

/// Whether the directory is a toolkit's own, and not one that many packages share.
bool is_toolkit_alone(const std::string& directory, const Names& compilers) {
  constexpr std::array<std::string_view, 3> shared{"/", "/usr", "/usr/local"};
  return std::ranges::any_of(compilers, toolchain::is_part_of_toolkit) &&
         !among(directory_name(directory), shared) &&
         !toolchain::find_program("python3", directory) &&
         !toolchain::find_program("python", directory);
}

}  // namespace

Names compilers_in(const std::string& directory) {
  Names names = names_in(directory);
  std::erase_if(names, [&](const std::string& name) {
    return !toolchain::is_compiler_name(name) || !toolchain::find_program(name, directory);
  });
  return names;
}

bool is_shim(const std::string& path) { return base_name(link_chain(path).back()) == "kiln"; }

ShimHome::ShimHome() : launcher_(find_own_program("bin/kiln")) {
  std::string trouble;
  for (const std::string& home : possible_homes()) {
    try {
      // Builds put a compiler's path in lists and in shell commands, and seldom quote it.
      if (contains(home, ":") || shell_word(home) != home)
        fail("a compiler's path cannot have spaces or punctuation: ", home);
      make_own_directory(home);
      if (access(home.c_str(), W_OK) != 0) fail_errno("cannot write to ", home);
      path_ = home;
      return;
    } catch (const std::runtime_error& error) {
      if (trouble.empty()) trouble = error.what();
    }
  }
  fail("there is nowhere to put the compilers' shims: ", trouble);
}

std::string ShimHome::directory_for(std::string_view kind, std::string_view identity) const {
  const std::string digits = Digest::of(concat(launcher_, ':', identity)).hex();
  return concat(path_, kind, digits.substr(0, toolchain::mirror_digits));
}

std::string ShimHome::with_shims(std::string_view search_path) const {
  Names directories;
  Names seen;
  for (const std::string_view entry : split(search_path, ":")) {
    const std::string directory = normalize_path(entry.empty() ? "." : entry);
    // A directory that came before, as /bin did if it is /usr/bin, is never reached.
    const std::string real = real_path(directory).value_or(directory);
    Names compilers = std::ranges::count(seen, real) == 0 ? compilers_in(directory) : Names();
    seen.push_back(real);
    std::erase_if(compilers, [&](const auto& name) { return is_shim(directory + '/' + name); });

    if (!compilers.empty()) directories.push_back(shims_for_path(directory, compilers));
    directories.emplace_back(entry);
  }
  return join(directories, ":");
}

std::string ShimHome::shim_for(const std::string& compiler) const {
  const std::string directory = normalize_path(directory_name(compiler));
  const std::string name(base_name(compiler));
  if (!is_mirrorable(directory)) return compiler;
  Names compilers = compilers_in(directory);
  // An unknown program gets a mirror of its own, so that it is a shim only where it was named.
  const bool is_known = toolchain::is_compiler_name(name);
  if (!is_known) compilers.push_back(name);
  return concat(mirror_with_shims(directory, compilers, is_known ? "" : '/' + name), '/', name);
}

std::string ShimHome::through_shim(const std::string& command) const {
  auto words = split(command, " \t");
  std::erase(words, "");
  if (words.size() > 1 && base_name(words.front()) == "ccache") words.erase(words.begin());
  if (words.empty()) return command;
  const std::string program(words.front());
  if (!program.starts_with('/') || shell_word(program) != program ||
      !toolchain::find_program(program, "") || base_name(program).starts_with("kiln") ||
      is_shim(program)) {
    return command;
  }
  // Something like `env` or `distcc`, which is given the compiler.
  const bool is_prefix = words.size() > 1 && !words[1].starts_with('-');
  if (is_prefix && !toolchain::is_compiler_name(program)) return command;
  return std::string(command).replace(words.front().data() - command.data(), program.size(),
                                      shim_for(program));
}

std::string ShimHome::shim_for_chosen_nvcc() const {
  const std::string directory = directory_for("/cuda-", "");
  toolchain::make_shim(directory, std::string(toolchain::chosen_nvcc), launcher_);
  return directory + "/nvcc";
}

/// An empty stand-in for `directory`, whose parent has links to all else in the real parent.
std::string ShimHome::mirror(const std::string& directory, std::string_view identity) const {
  std::string mirrored =
      directory_for(toolchain::mirror_prefix, concat(directory, ':', identity)) + directory;
  make_directories(mirrored);
  const std::string parent(directory_name(directory));
  link_missing(parent == "/" ? "" : parent, names_in(parent),
               std::string(directory_name(mirrored)));
  return mirrored;
}

std::string ShimHome::mirror_with_shims(const std::string& directory, const Names& compilers,
                                        std::string_view identity) const {
  std::string mirrored = mirror(directory, identity);
  update_shims(directory, compilers, mirrored);
  link_missing(directory, names_in(directory), mirrored);
  return mirrored;
}

std::string ShimHome::shims_for_path(const std::string& directory, const Names& compilers) const {
  if (!is_mirrorable(directory)) {  // These shims look along PATH for their names.
    std::string shims = directory_for("/path-", join(compilers, ":"));
    for (const std::string& name : compilers) toolchain::make_shim(shims, name, launcher_);
    return shims;
  }
  std::string mirrored = mirror_with_shims(directory, compilers, "");
  if (is_toolkit_alone(directory, compilers)) return mirrored;

  // This name does not end in "bin", or CMake would look for packages in the mirror.
  std::string shims = concat(mirrored, toolchain::path_suffix);
  update_shims(directory, compilers, shims);
  Names tools = names_in(directory);
  std::erase_if(tools, [](const std::string& name) { return !is_build_tool(name); });
  // Recorded as the shims are, they let the launcher take the whole directory off PATH.
  link_missing(directory, tools, concat(shims, '/', toolchain::record_folder));
  link_missing(directory, tools, shims);
  return shims;
}

void ShimHome::update_shims(const std::string& directory, const Names& compilers,
                            const std::string& shims) const {
  // A shim whose compiler has gone would hide the next one on PATH.
  for (const std::string& name : names_in(concat(shims, '/', toolchain::record_folder))) {
    if (access(concat(directory, '/', name).c_str(), X_OK) != 0 &&
        is_shim(concat(shims, '/', name)))
      unlink(concat(shims, '/', name).c_str());
  }
  for (const std::string& name : compilers) {
    const std::string compiler = concat(directory, '/', name);
    if (!is_shim(compiler)) toolchain::make_shim(shims, compiler, launcher_for(compiler));
  }
}

/// What a shim links to. Builds run a compiler by its real path, with all links resolved, so that
/// must still say which it is: it is a script whose interpreter is the launcher. They also find a
/// toolkit from that path, so a toolkit's script is in a mirror.
std::string ShimHome::launcher_for(const std::string& compiler) const {
  constexpr size_t longest_first_line = 127;  // Before Linux 5.1.
  const std::string text = concat("#!", launcher_, ' ', toolchain::script_option, '\n');
  const std::string real = real_path(compiler).value_or(compiler);
  const std::string directory(directory_name(real));
  if (!is_mirrorable(directory) || text.size() > longest_first_line ||
      shell_word(launcher_) != launcher_) {
    return launcher_;
  }
  const bool is_toolkit = toolchain::is_part_of_toolkit(compiler);
  const std::string folder =
      is_toolkit ? mirror(directory, compiler) : directory_for("/real-", real);
  const std::string records = concat(folder, '/', toolchain::record_folder);
  make_directories(records);
  std::string script = folder + "/kiln";
  if (try_read_file(script) != text) replace_file(script, text, 0777);
  std::ignore = symlink((is_toolkit ? compiler : real).c_str(), (records + "/kiln").c_str());
  if (is_toolkit) link_missing(directory, names_in(directory), folder);
  return access(script.c_str(), X_OK) == 0 ? script : launcher_;  // The home may be noexec.
}

}  // namespace kiln::cli
