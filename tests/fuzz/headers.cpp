// A source's leading lines, and what the preprocessor makes of them.

#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/precompile/leading_headers.hpp"
#include "toolchain/resident/leading_directives.hpp"

namespace kiln::fuzz {

void try_input(std::string_view text) {
  const std::vector<std::string> operands = toolchain::leading_includes(text);
  std::string lines;
  for (const std::string& operand : operands) {
    expect(contains(text, operand) && !contains(operand, ".."), "a header is the source's");
    lines += concat("#include ", operand, '\n');
  }
  expect(toolchain::leading_includes(lines) == operands, "the lines can be read again");
  const std::string_view directives = toolchain::leading_directives(text);
  expect(text.starts_with(directives) && toolchain::leading_directives(directives) == directives,
         "the directives are the source's start, and can be read again");
  expect(!toolchain::is_safe_to_precompile(concat(text, "\nint repeated;\n"),
                                           [&](std::string_view) { return std::string(text); }),
         "headers that have an effect the second time are refused");
}

}  // namespace kiln::fuzz
