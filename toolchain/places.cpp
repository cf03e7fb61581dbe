#include "toolchain/places.hpp"

#include <bitset>
#include <charconv>

#include "base/error.hpp"

namespace kiln::toolchain {

std::string mark(size_t place) { return concat('\0', place, '\0'); }

std::optional<Marked> leading_mark(std::string_view pattern) {
  if (!pattern.starts_with('\0')) return std::nullopt;
  size_t place = 0;
  auto [end, error] = std::from_chars(pattern.begin() + 1, pattern.end(), place);
  if (error != std::errc() || end == pattern.end() || *end != '\0') return std::nullopt;
  return Marked{place, {end + 1, pattern.end()}};
}

std::string expand(std::string_view pattern, std::span<const std::string> paths) {
  std::string text;
  for (size_t at = 0; (at = pattern.find('\0')) != std::string_view::npos;) {
    text += pattern.substr(0, at);
    pattern.remove_prefix(at);
    if (pattern.size() > 1 && pattern[1] == '\0') {
      text += '\0';
      pattern.remove_prefix(2);
      continue;
    }
    auto marked = leading_mark(pattern);
    if (!marked || marked->place >= paths.size()) fail("malformed path pattern");
    text += paths[marked->place];
    pattern = marked->rest;
  }
  return text.append(pattern);
}

std::string abstract(std::string_view text, std::span<const Spelling> spellings) {
  std::bitset<256> initials;
  for (const Spelling& spelling : spellings)
    initials.set(static_cast<unsigned char>(spelling.path.at(0)));
  std::string pattern;
  while (!text.empty()) {
    const Spelling* longest = nullptr;
    if (initials.test(static_cast<unsigned char>(text.front()))) {
      for (const Spelling& spelling : spellings) {
        if (!text.starts_with(spelling.path)) continue;
        if (longest == nullptr || spelling.path.size() > longest->path.size()) longest = &spelling;
      }
    }
    if (longest != nullptr) {
      pattern += mark(longest->place);
      text.remove_prefix(longest->path.size());
    } else {
      pattern.append(text.front() == '\0' ? 2 : 1, text.front());
      text.remove_prefix(1);
    }
  }
  return pattern;
}

}  // namespace kiln::toolchain
