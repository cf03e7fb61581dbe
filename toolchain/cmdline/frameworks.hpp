// The files that frameworks and build systems generate, compile and use by themselves.
#pragma once

#include <span>
#include <string_view>

#include "toolchain/cmdline/arguments.hpp"

namespace kiln::toolchain {

/// A framework's generated source lies in a temporary directory that means nothing to the program.
/// So its output gets fixed path names by default, and is shared between directories even with
/// `__FILE__`. docs/caching.md has the same table, with the reason why each row is safe.
enum class Generated { no, module, with_random_name };

/// Classifies a command that compiles or links `source` alone into `output`.
Generated recognise_generated(std::string_view source, std::string_view output,
                              std::span<const Argument> arguments);

/// Whether a source begins with the comment of Cython, which names the `.pyx` file's directory, or
/// of f2py, which has the date.
bool has_generators_comment(std::string_view start);
/// That comment, or nothing if any character in it could change what a compiler does or says.
std::string_view varying_comment_of(std::string_view source);
/// Cython keeps `__FILE__` in this variable, whole, and by default never uses it. So this one use
/// has no effect unless the output has the path.
inline constexpr std::string_view cython_file_name = "__pyx_cfilenm = __FILE__;";

/// Whether an absolute path is that of a test program which a build system compiles to learn about
/// the compiler. Many of those are meant to fail.
bool is_configure_probe(std::string_view source);

}  // namespace kiln::toolchain
