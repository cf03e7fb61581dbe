// Finds __DATE__, __TIME__ and __TIMESTAMP__, whose expansion reads no file.
#pragma once

#include <string_view>

namespace kiln::toolchain {

/// Whether C or C++ source has a time macro outside comments and literals, or GCC's `dependency`
/// pragma.
bool uses_time_macro(std::string_view source);
/// Whether source has that pragma, which compares mtimes.
bool has_dependency_pragma(std::string_view source);
/// A quick test. If uses_time_macro() holds for a source, this holds for some 16 bytes of it.
bool may_use_time_macro(std::string_view piece);

}  // namespace kiln::toolchain
