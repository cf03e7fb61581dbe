// The parts of a trace that are about a caller's variables and process. Recording and checking both
// use this, so they cannot disagree.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "schema/trace_generated.h"
#include "toolchain/cmdline/environment.hpp"

namespace kiln::toolchain {

/// What a run can learn about its process that is neither a file nor a variable. A trace names them
/// by these words, which `kiln why` shows.
namespace property {

inline constexpr std::string_view umask = "the umask";
inline constexpr std::string_view limits = "a resource limit";
inline constexpr std::string_view machine = "the host or the user";
inline constexpr std::string_view processor = "the processor";
inline constexpr std::string_view standard_input = "standard input";  ///< Whether it is /dev/null.
/// A path follows.
inline constexpr std::string_view mode = "the mode of ";
/// A number follows. The value says whether the process inherited that descriptor.
inline constexpr std::string_view descriptor = "descriptor ";

}  // namespace property

/// A property's value in this process. Only a process with one thread may ask for the umask.
std::string property_of_process(std::string_view name);

/// Whether a variable is one of those that a trace's prefix stands for. Even the empty prefix
/// leaves out Kiln's own settings, and `_`, which a shell sets to the program that it runs.
bool has_prefix(std::string_view name, std::string_view prefix);

/// Where the loader would find a library along this value of LD_LIBRARY_PATH. Empty if nowhere.
std::string find_library(std::string_view name, std::string_view library_path);

/// Nothing if the caller has the variables and properties that the run consulted, and an
/// LD_LIBRARY_PATH that leads to the same libraries. Otherwise the first difference, in words.
std::optional<std::string> variable_difference(const schema::Trace& trace,
                                               const Environment& environment);

}  // namespace kiln::toolchain
