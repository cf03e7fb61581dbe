// Puts other paths into an ELF file's debugging information, so that a result built with -g in one
// directory can serve another.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::toolchain {

/// Gives a string's replacement, or nothing to leave it.
using PathRewriter = std::function<std::optional<std::string>(std::string_view)>;

/// `elf`, which is an object, a program, a shared library or a .dwo file, with the strings of its
/// DWARF replaced. Gives nothing if `elf` is not a 64-bit little-endian ELF file or has debugging
/// information that this cannot follow. It may be any bytes.
///
/// `rewrite` is asked about every string in use, since Clang puts paths in the names of types too.
/// Those in string tables and line table headers can change, to any length. If it changes one that
/// is held elsewhere, the file is refused. If it changes none, the result equals `elf`.
///
/// Symbols and allocated sections stay byte for byte, and with them the build ID and any path in
/// data or in embedded GPU code.
std::optional<std::string> rewrite_debug_paths(std::string_view elf, const PathRewriter& rewrite);

/// False if an ELF file has no section of debugging information that could name a path.
bool may_have_debug_paths(std::string_view elf);

}  // namespace kiln::toolchain
