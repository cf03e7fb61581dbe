// What a trace leaves out. docs/caching.md has the same table.
#pragma once

#include <string_view>

namespace kiln::toolchain {

/// Whether nothing that a compiler writes can depend on this tidy, absolute path.
bool is_ignored(std::string_view path);

}  // namespace kiln::toolchain
