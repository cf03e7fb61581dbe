#include "toolchain/resident/leading_directives.hpp"

#include <utility>

#include "base/text.hpp"
#include "toolchain/cmdline/arguments.hpp"

namespace kiln::toolchain {

std::string_view leading_directives(std::string_view source) {
  constexpr auto none = std::string_view::npos;
  size_t length = 0;
  int depth = 0;
  bool has_new_include = false;
  bool is_in_comment = false;
  for (size_t start = 0, end = 0; (end = source.find('\n', start)) != none; start = end + 1) {
    std::string_view line = trim(source.substr(start, end - start));
    // A backslash, or its trigraph, can join two lines, and a lone CR can part one.
    if (line.find_first_of("\\\r") != none || contains(line, "??")) break;
    if (is_in_comment || line.starts_with("/*")) {
      const size_t close = line.find("*/", is_in_comment ? 0 : 2);
      is_in_comment = close == none;
      line = is_in_comment ? "" : trim(line.substr(close + 2));
    }
    if (line.empty() || line.starts_with("//")) continue;
    if (!line.starts_with('#') || contains(line, "/*")) break;

    line = trim(line.substr(1));
    const std::string_view name = line.substr(0, line.find_first_of(" \t<\"(!"));
    if (!matches(name, "include define undef if ifdef ifndef elif else endif")) break;
    has_new_include |= name == "include";
    depth += name.starts_with("if") ? 1 : name == "endif" ? -1 : 0;
    if (depth == 0 && std::exchange(has_new_include, false)) length = end + 1;
  }
  return source.substr(0, length);
}

}  // namespace kiln::toolchain
