// Finds __DATE__, __TIME__ and __TIMESTAMP__, whose expansion reads no file.
#pragma once

#include <string_view>

namespace kiln::toolchain {

/// Anywhere in `text`.
bool mentions_time_macro(std::string_view text);
/// Outside the comments and literals of C or C++ source. GCC's `dependency` pragma counts too.
bool uses_time_macro(std::string_view source);
/// If that is so of a source, this is so of some 16 bytes of it.
bool may_use_time_macro(std::string_view piece);

}  // namespace kiln::toolchain
