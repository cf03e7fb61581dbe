#include "base/text.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <numeric>

#include <utf8.h>

namespace kiln {
namespace {

/// The length in bytes of the text's first UTF-8 character, or 1 if it begins with none.
size_t character_length(std::string_view text) {
  const std::string_view start = text.substr(0, 4);
  if (utf8::find_invalid(start) == 0) return 1;
  const char* end = start.data();
  utf8::unchecked::next(end);
  return end - start.data();
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < to.size(); ++i) {
      size_t best = std::min({row[i] + 1, row[i + 1] + 1, diagonal + (letter == to[i] ? 0 : 1)});
      diagonal = row[i + 1];
      row[i + 1] = best;
    }
  }
  return row.back();
}

}  // namespace

bool contains(std::string_view text, std::string_view part) {
  return part.empty() ||
         (!text.empty() && memmem(text.data(), text.size(), part.data(), part.size()) != nullptr);
}

bool is_word_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

bool among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (;;) {
    size_t end = separators.size() == 1 ? text.find(separators[0]) : text.find_first_of(separators);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return result;
}

std::string count_of(size_t count, std::string_view one, std::string_view many) {
  return concat(count, ' ', count == 1 ? one : many);
}

size_t count_characters(std::string_view text) {
  size_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(character_length(text));
  return count;
}

std::string_view first_characters(std::string_view text, size_t count) {
  size_t end = 0;
  for (; end < text.size() && count != 0; --count) end += character_length(text.substr(end));
  return text.substr(0, end);
}

std::string valid_utf8(std::string_view text) { return utf8::replace_invalid(text); }

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = character_length(text);
    // U+0080 to U+009F are control characters too, and to some terminals so are those bytes alone.
    const auto byte = static_cast<unsigned char>(text[length == 2 && text[0] == '\xc2' ? 1 : 0]);
    if ((byte < 0x20 && byte != '\n' && byte != '\t') || (byte >= 0x7f && byte < 0xa0)) {
      result += concat("\\x", digits[byte >> 4], digits[byte & 15]);
    } else {
      result += text.substr(0, length);
    }
  }
  return result;
}

std::string on_one_line(std::string_view text) {
  return replace_all(replace_all(printable(text), "\n", " "), "\t", " ");
}

std::string shell_word(std::string_view word) {
  bool plain = !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=/.,:@%").find(letter) != std::string_view::npos;
  });
  return plain ? std::string(word) : concat('\'', replace_all(word, "'", "'\\''"), '\'');
}

std::optional<std::string_view> closest_word(std::string_view typed,
                                             std::span<const std::string_view> words) {
  std::optional<std::string_view> best;
  size_t limit = typed.size() <= 4 ? 2 : 3;
  for (std::string_view word : words) {
    if (size_t distance = edit_distance(typed, word); distance < limit) {
      best = word;
      limit = distance;
    }
  }
  return best;
}

}  // namespace kiln
