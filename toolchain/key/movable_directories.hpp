// Which of a command's directories can be left out of its key.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "toolchain/cmdline/arguments.hpp"

namespace kiln::toolchain {

/// The directories that are the same for every caller with one key: the system's and the
/// compiler's.
std::vector<std::string> system_directories(const Compiler& compiler);

/// The absolute paths that `text` may name, if it is an option or a variable's value.
std::vector<std::string> paths_in(std::string_view text);

/// Whether a path means only a file or a directory to every compiler.
bool is_ordinary_path(std::string_view path);

/// The directories to leave out of the key of a command that runs with its real paths. None lies
/// within another, so a path that the compiler uses belongs to at most one, and the key still says
/// how the command's paths are nested.
///
/// `outputs_leave` says that the paths of the output and the depfile leave the key by themselves.
std::vector<std::string> find_movable_directories(const Compiler& compiler,
                                                  std::span<const Argument> arguments,
                                                  const std::string& working_directory,
                                                  bool outputs_leave);

/// Whether a portable command's fixed names would miss some of the paths that an option writes.
bool defeats_fixed_names(const Argument& argument, Family family);

}  // namespace kiln::toolchain
