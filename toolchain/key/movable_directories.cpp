#include "toolchain/key/movable_directories.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/understood_options.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

Text directory_named_by(const Argument& argument, bool outputs_leave) {
  const Text value = argument.value;
  switch (argument.meaning) {
    case Meaning::directory: return value.substr(0, value.find_last_not_of('/') + 1);
    case Meaning::input: return directory_name(value);
    // A relative header is looked for along the include path.
    case Meaning::header: return value.starts_with('/') ? directory_name(value) : "";
    case Meaning::output:
    case Meaning::depfile: return outputs_leave ? "" : directory_name(value);
    case Meaning::other: break;
  }
  const size_t offset = prefix_map_offset(argument.option);
  const Text old = offset == 0 ? "" : split(Text(argument.option).substr(offset), "=").front();
  return old.starts_with('/') ? old.substr(0, old.find_last_not_of('/') + 1) : "";
}

Text common_directory(Text one, Text other) {
  while (!is_within(other, one)) one = directory_name(one);
  return one;
}

}  // namespace

std::vector<std::string> system_directories(const Compiler& compiler) {
  std::vector<std::string> directories{"/bin",   "/dev",  "/etc", "/lib",
                                       "/lib64", "/proc", "/sys", "/usr"};
  if (auto prefix = compiler.prefix(); prefix.size() > 1) directories.push_back(prefix);
  return directories;
}

std::vector<std::string> paths_in(std::string_view text) {
  std::vector<std::string> paths;
  if (!contains(text, "/")) return paths;
  for (Text piece : split(text, ":,= \"")) {
    if (piece.starts_with('-')) piece.remove_prefix(std::min(piece.find('/'), piece.size()));
    if (piece.starts_with('/') && piece.size() > 1) paths.push_back(normalize_path(piece));
  }
  return paths;
}

bool is_ordinary_path(std::string_view path) {
  // "-I-" and paths below the sysroot mean more, and compilers escape these characters differently.
  auto is_escaped = [](unsigned char letter) {
    return letter < ' ' || letter == '"' || letter == '\\' || letter == ':';
  };
  return !path.empty() && path.find_first_of("-=$@") != 0 && std::ranges::none_of(path, is_escaped);
}

std::vector<std::string> find_movable_directories(const Compiler& compiler,
                                                  std::span<const Argument> arguments,
                                                  const std::string& working_directory,
                                                  bool outputs_leave) {
  const bool is_debug = std::ranges::any_of(arguments, asks_for_debugging_information);
  // Objects are built in trees, whose relative paths stay the same wherever the tree is. In
  // debugging information a relative path cannot be told from a variable's name.
  const bool moves_relative = !is_debug && !has_option(arguments, "-c -S -E -fsyntax-only");
  std::vector<std::string> system;
  std::vector<std::string> found;
  for (const Argument& argument : arguments) {
    Text directory = directory_named_by(argument, outputs_leave);
    const bool is_absolute = directory.starts_with('/');
    // GCC names a system header by its real path, if that is shorter than the one that found it.
    if (compiler.family != Family::clang && matches(argument.option, "-isystem* -idirafter") &&
        !is_within(directory, "/usr") &&
        real_path(std::string(directory)).value_or(std::string(directory)) != directory) {
      if (is_absolute) return {};
      continue;
    }
    if (!is_ordinary_path(directory) || is_within_any(directory, found) ||
        normalize_path(directory) != directory || (compiler.is_cuda() && contains(directory, ",")))
      continue;
    if (!is_absolute && (!moves_relative || directory == "." || directory == "..")) continue;
    // Clang's debugging information splits a path where it parts from the working directory's.
    if (is_absolute && is_debug && compiler.family == Family::clang) {
      const Text common = common_directory(directory, working_directory);
      if (common != "/") directory = common;
    }
    if (system.empty()) system = system_directories(compiler);
    auto lies_below = [&](const std::string& other) { return is_within(other, directory); };
    if (is_within_any(directory, system) || std::ranges::any_of(system, lies_below)) continue;
    std::erase_if(found, lies_below);
    found.emplace_back(directory);
  }
  return found;
}

bool defeats_fixed_names(const Argument& argument, Family family) {
  // Profiles are found and written by path, and compressed sections would hide a path from Kiln.
  constexpr auto fragments = std::to_array<Text>(
      {"-coverage", "-fprofile-", "-gsplit-dwarf", "-compress-debug", "-save-temps"});
  // A fatbin is compressed, and device line tables escape the host compiler's path mapping.
  constexpr auto device_debugging = "-G --device-debug -lineinfo --generate-line-info";
  if (argument.meaning != Meaning::other) return false;
  // A caller's prefix map would miss the staged paths. A map of a missing directory has no effect.
  if (const size_t at = argument.option.find("-prefix-map="); at != std::string::npos) {
    const std::string old(split(Text(argument.option).substr(at + 12), "=").front());
    if (!old.starts_with('/') || access(old.c_str(), F_OK) == 0) return true;
  }
  const bool is_cuda = family == Family::nvcc || family == Family::nvrtc;
  if (is_cuda && matches(argument.option, device_debugging)) return true;
  return argument.option.starts_with("-gz") || std::ranges::any_of(fragments, [&](Text fragment) {
           return contains(argument.option, fragment) || contains(argument.value, fragment);
         });
}

}  // namespace kiln::toolchain
