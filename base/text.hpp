// Small string helpers.
#pragma once

#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, char part) { text += part; }
inline void append(std::string& text, std::integral auto part) { text += std::to_string(part); }

/// Joins strings, characters and integers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class Plain>
  requires std::has_unique_object_representations_v<Plain>
std::string_view bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

bool contains(std::string_view text, std::string_view part);

/// An ASCII letter or digit, or an underscore.
bool is_word_character(char letter);

/// Whether `word` is in `words`.
bool among(std::string_view word, std::span<const std::string_view> words);

/// The pieces between any of `separators`, empty ones included. They point into `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

std::string join(std::span<const std::string> parts, std::string_view separator);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::string_view trim(std::string_view text);
/// Changes only ASCII letters.
std::string lowercase(std::string_view text);
/// "1 entry" or "3 entries".
std::string count_of(size_t count, std::string_view one, std::string_view many);

/// These two count UTF-8 characters, and each byte that is part of none.
size_t count_characters(std::string_view text);
std::string_view first_characters(std::string_view text, size_t count);
/// `text` with U+FFFD for each sequence that is not UTF-8.
std::string valid_utf8(std::string_view text);

/// `text` with control characters, other than newline and tab, spelt out, so that a terminal or a
/// log shows it and does not obey it.
std::string printable(std::string_view text);

/// As printable(), with spaces in place of newlines and tabs.
std::string on_one_line(std::string_view text);

/// `word` as a shell would need it typed.
std::string shell_word(std::string_view word);

/// The one of `words` that `typed` is most likely a misspelling of.
std::optional<std::string_view> closest_word(std::string_view typed,
                                             std::span<const std::string_view> words);

}  // namespace kiln
