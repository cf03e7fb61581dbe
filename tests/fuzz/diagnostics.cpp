// Text that compilers write and read: logs, depfiles, source, and the loader's cache.

#include "toolchain/diagnostics.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/depfile.hpp"
#include "toolchain/places.hpp"
#include "toolchain/time_macros.hpp"
#include "toolchain/trace/loader_cache.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  using namespace toolchain;
  const std::string summary =
      summarise_errors(input, "k.cpp", [&](const std::string&) { return std::string(input); });
  expect(std::ranges::count(summary, '\n') < 15, "an error is a few lines");
  expect(std::ranges::none_of(on_one_line(summary),
                              [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }),
         "nothing printed commands the terminal");
  blames_machine(input);

  const std::vector<std::string> paths{"/work", "/tmp/a b"};
  const std::string pattern =
      abstract(input, std::array<Spelling, 2>{{{paths[0], 0}, {paths[1], 1}}});
  expect(expand(pattern, paths) == input, "a text comes back from its pattern");
  for (const Family family : {Family::gcc, Family::clang}) expand_depfile(pattern, paths, family);

  expect(!uses_time_macro(input) || may_use_time_macro(input), "the quick test misses nothing");
  digest_libraries(input, {"libc.so.6"});
}

}  // namespace kiln::fuzz
