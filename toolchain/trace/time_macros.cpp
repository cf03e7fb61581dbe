#include "toolchain/trace/time_macros.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

/// This pragma compares mtimes. Its space is escaped so that this file itself can be cached.
constexpr Text dependency_pragma = "GCC\040dependency";

// Each of these gives the length of the token that `text` starts with; npos if it never ends.

size_t up_to(Text text, Text end, size_t from) {
  const size_t at = text.find(end, from);
  return at == Text::npos ? at : at + end.size();
}

size_t quoted(Text text) {
  for (size_t i = 1; i < text.size() && text[i] != '\n'; ++i) {
    if (text[i] == text[0]) return i + 1;
    if (text[i] == '\\') ++i;
  }
  return 1;
}

size_t raw_string(Text text) {
  const size_t open = text.substr(0, 18).find('(');
  return open == Text::npos ? 1 : up_to(text, concat(')', text.substr(1, open - 1), '"'), open);
}

size_t word(Text text) {
  const bool is_number = std::isdigit(static_cast<unsigned char>(text[0])) != 0;
  auto continues = [&](char letter) {
    return is_word_character(letter) || (is_number && letter == '\'');
  };
  return std::ranges::find_if_not(text, continues) - text.begin();
}

bool mentions_time_macro(Text text) {
  return contains(text, "__DATE__") || contains(text, "__TIME__") ||
         contains(text, "__TIMESTAMP__");
}

}  // namespace

bool has_dependency_pragma(std::string_view source) { return contains(source, dependency_pragma); }

bool may_use_time_macro(std::string_view piece) {
  return contains(piece, dependency_pragma) || mentions_time_macro(piece);
}

bool uses_time_macro(std::string_view source) {
  if (contains(source, dependency_pragma)) return true;
  if (!mentions_time_macro(source)) return false;
  for (Text previous; !source.empty(); source.remove_prefix(previous.size())) {
    size_t length = 1;
    if (source.starts_with("//")) {
      length = std::min(source.find('\n'), source.size());
    } else if (source.starts_with("/*")) {
      length = up_to(source, "*/", 2);
    } else if (source[0] == '"' && previous.ends_with('R') && previous.size() <= 3) {
      length = raw_string(source);
    } else if (source[0] == '"' || source[0] == '\'') {
      length = quoted(source);
    } else if (is_word_character(source[0])) {
      length = word(source);
      if (mentions_time_macro(source.substr(0, length))) return true;
    }
    if (length == Text::npos) return mentions_time_macro(source);  // The token never ends.
    previous = source.substr(0, length);
  }
  return false;
}

}  // namespace kiln::toolchain
