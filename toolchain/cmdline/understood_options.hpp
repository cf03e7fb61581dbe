// The table of options whose use of paths Kiln knows. A command that has only these is understood.
//
// Under such options a compiler uses a path only where the source asks for it, or else writes it
// out whole, where Kiln can find it. Sanitizers, link-time optimisation, plug-ins, compression and
// many linker options use paths in ways that leave no sign. An option that is missing here costs
// hits in other directories, but causes no wrong result.
#pragma once

#include <span>

#include "toolchain/cmdline/arguments.hpp"

namespace kiln::toolchain {

/// False too for a wrapper, for an unusual language, and when an environment variable adds options.
bool is_understood(const Compiler& compiler, std::span<const Argument> arguments,
                   const Environment& environment);

/// The first argument that keeps a command from being understood, or null.
const Argument* first_unlisted(std::span<const Argument> arguments, bool is_cuda);

/// Whether an option has the compiler write or read files that are named after its output.
bool names_files_after_output(std::string_view option);
/// Whether an option asks for a file besides the output and its depfile.
bool writes_side_file(const Argument& argument);
bool asks_for_debugging_information(const Argument& argument);

/// A command's arguments after argv[0], changed to print its sources preprocessed and write no
/// file.
std::vector<std::string> words_for_preprocessor(std::span<const std::string> words, Family family);

/// Where the directory to be replaced begins in an option such as -ffile-prefix-map=OLD=NEW, or
/// zero for any other option.
size_t prefix_map_offset(std::string_view option);

}  // namespace kiln::toolchain
