#include "toolchain/explain/probes.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace kiln::toolchain {

bool is_probe_path(std::string_view path) {
  constexpr auto stems = std::to_array<std::string_view>(
      {"conftest", "CMakeScratch", "CMakeTmp", "CMakeCCompilerId", "CMakeCXXCompilerId"});
  constexpr auto prefixes =
      std::to_array<std::string_view>({"TryCompile-", "CompilerId", "cmTC_", "sanitycheck",
                                       "try_blas_", "try_flags_", "try_march_"});
  // Meson's testfile.c is known by its directory, since anyone might call a file that.
  return contains(path, "meson-private/") ||
         std::ranges::any_of(split(path, "/"), [&](std::string_view name) {
           return among(name.substr(0, name.find('.')), stems) ||
                  std::ranges::any_of(prefixes,
                                      [&](auto start) { return name.starts_with(start); });
         });
}

}  // namespace kiln::toolchain
