// Text that compilers write and read: logs, depfiles, source, and the loader's cache.

#include "toolchain/explain/diagnostics.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/replay/depfile_expansion.hpp"
#include "toolchain/trace/loader_cache.hpp"
#include "toolchain/trace/time_macros.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  using namespace toolchain;
  const std::string summary =
      summarise_errors(input, "k.cpp", [&](const std::string&) { return std::string(input); });
  expect(std::ranges::count(summary, '\n') < 15, "an error is a few lines");
  expect(std::ranges::none_of(on_one_line(summary),
                              [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }),
         "nothing printed commands the terminal");
  is_machine_failure(input);

  const std::vector<std::string> paths{"/work", "/tmp/a b"};
  const std::string pattern =
      to_pattern(input, std::array<PathBinding, 2>{
                            {{paths[0], placeholder_text(0)}, {paths[1], placeholder_text(1)}}});
  expect(expand(pattern, paths) == input, "a text comes back from its pattern");
  for (const Family family : {Family::gcc, Family::clang}) expand_depfile(pattern, paths, family);

  expect(!uses_time_macro(input) || may_use_time_macro(input), "the quick test misses nothing");
  digest_libraries(input, {"libc.so.6"});
}

}  // namespace kiln::fuzz
