// An ELF file, whose debugging information gets other paths.

#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/replay/debug_paths.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  using namespace toolchain;
  may_have_debug_paths(input);
  const auto keep = [](std::string_view) { return std::optional<std::string>(); };
  const auto kept = rewrite_debug_paths(input, keep);
  expect(!kept || *kept == input, "a file with no path to change stays as it is");

  const auto moved = rewrite_debug_paths(input, [](std::string_view path) {
    return path.starts_with('/') ? std::optional(concat("/moved", path)) : std::nullopt;
  });
  if (moved) rewrite_debug_paths(*moved, keep);
}

}  // namespace kiln::fuzz
