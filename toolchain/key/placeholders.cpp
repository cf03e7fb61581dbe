#include "toolchain/key/placeholders.hpp"

#include <algorithm>
#include <bitset>
#include <cctype>
#include <charconv>

#include "base/error.hpp"

namespace kiln::toolchain {
namespace {

/// Whether a path can begin after `before`. It can after an option such as -I, and after a colour.
bool can_begin_path(std::string_view before, bool is_absolute) {
  size_t start = before.size();
  while (start != 0 && is_path_character(before[start - 1])) --start;
  const std::string_view word = before.substr(start);
  if (word.empty() || (is_absolute && word[0] == '-' && !contains(word, "/"))) return true;
  const size_t escape = before.rfind("\x1b[");
  return escape != std::string_view::npos &&
         before.find_first_not_of("0123456789;", escape + 2) == before.size() - 1;
}

}  // namespace

bool is_path_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || (letter & 0x80) != 0 ||
         std::string_view("/._-+").find(letter) != std::string_view::npos;
}

bool is_plain_path(std::string_view path) {
  return std::ranges::all_of(path,
                             [](char it) { return is_path_character(it) && (it & 0x80) == 0; });
}

std::string placeholder_text(size_t placeholder) { return concat('\0', placeholder, '\0'); }

std::optional<LeadingPlaceholder> leading_placeholder(std::string_view pattern) {
  if (!pattern.starts_with('\0')) return std::nullopt;
  size_t placeholder = 0;
  auto [end, error] = std::from_chars(pattern.begin() + 1, pattern.end(), placeholder);
  if (error != std::errc() || end == pattern.end() || *end != '\0') return std::nullopt;
  return LeadingPlaceholder{placeholder, {end + 1, pattern.end()}};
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
    auto leading = leading_placeholder(pattern);
    if (!leading || leading->placeholder >= paths.size()) fail("malformed path pattern");
    text += paths[leading->placeholder];
    pattern = leading->rest;
  }
  return text.append(pattern);
}

std::string to_pattern(std::string_view text, std::span<const PathBinding> bindings) {
  constexpr size_t context = 64;
  std::bitset<256> initials;
  for (const auto& binding : bindings) initials.set(static_cast<unsigned char>(binding.path.at(0)));
  auto stands_at = [&](const PathBinding& binding, size_t at) {
    const std::string& path = binding.path;
    if (!text.substr(at).starts_with(path)) return false;
    const std::string_view after = text.substr(at + path.size());
    const bool is_whole = after.empty() || !is_path_character(after[0]) ||
                          after.starts_with("’");  // GCC closes a quotation so.
    const bool ends =
        binding.is_file ? is_whole : after.starts_with('/') || (is_whole && path[0] == '/');
    const std::string_view before = text.substr(at - std::min(at, context), std::min(at, context));
    return ends && (before.ends_with("‘") || can_begin_path(before, path[0] == '/'));
  };
  std::string pattern;
  for (size_t at = 0; at < text.size();) {
    const PathBinding* longest = nullptr;
    if (initials.test(static_cast<unsigned char>(text[at]))) {
      for (const PathBinding& binding : bindings) {
        const bool is_longer = longest == nullptr || binding.path.size() > longest->path.size();
        if (is_longer && stands_at(binding, at)) longest = &binding;
      }
    }
    longest != nullptr ? pattern.append(longest->pattern)
                       : pattern.append(text[at] == '\0' ? 2 : 1, text[at]);
    at += longest != nullptr ? longest->path.size() : 1;
  }
  return pattern;
}

}  // namespace kiln::toolchain
