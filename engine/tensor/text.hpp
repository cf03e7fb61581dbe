#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace kiln::engine {

/// The text that `describe` gives for each of `items`, with `separator` in between.
template <class Items, class Describe = std::identity>
std::string join(const Items& items, std::string_view separator, Describe describe = {}) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text += gap;
    text += describe(item);
    gap = separator;
  }
  return text;
}

/// Someone else's text, with its control characters spelt out so that no terminal obeys them.
inline std::string printable(std::string_view text) {
  std::string safe;
  unsigned char previous = 0;
  for (const unsigned char byte : text) {
    const bool is_c1_control = previous == 0xC2 && byte >= 0x80 && byte < 0xA0;
    if (is_c1_control) safe.pop_back();
    if (byte < 0x20 || byte == 0x7F || is_c1_control) {
      constexpr std::string_view digits = "0123456789abcdef";
      safe += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
    } else {
      safe += static_cast<char>(byte);
    }
    previous = byte;
  }
  return safe;
}

}  // namespace kiln::engine
