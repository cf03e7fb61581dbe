#include "toolchain/response_files.hpp"

#include <sys/stat.h>

#include <cctype>

#include "base/error.hpp"
#include "base/files.hpp"

namespace kiln::toolchain {
namespace {

constexpr int max_files = 2000;
/// More might not fit on a command line.
constexpr off_t max_bytes = 120 << 10;

struct Reference {
  std::string path;
  size_t words;
};

std::optional<Reference> reference_at(const std::vector<std::string>& words, size_t at,
                                      Family family) {
  const std::string& word = words[at];
  if (family == Family::nvrtc) return std::nullopt;
  if (family != Family::nvcc) {
    return word.starts_with('@') ? std::optional(Reference{word.substr(1), 1}) : std::nullopt;
  }
  for (std::string_view option : {"--options-file", "-optf"}) {
    if (word == option && at + 1 < words.size()) return Reference{words[at + 1], 2};
    if (word.starts_with(concat(option, '='))) return Reference{word.substr(option.size() + 1), 1};
  }
  return std::nullopt;
}

/// A pipe is left alone: reading it would take its words from the compiler.
std::optional<std::string> read_regular_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > max_bytes)
    return std::nullopt;
  return try_read_file(path);
}

/// Whether every compiler would split `text` as split_response_file does. They differ over empty
/// words and byte-order marks, and nvcc has rules of its own for escapes and single quotes.
bool is_unambiguous(std::string_view text, Family family) {
  if (text.find_first_of(std::string_view("\0\xef\xfe\xff\v\f", 6)) != text.npos) return false;
  if (family == Family::nvcc && text.find_first_of("\\'") != text.npos) return false;
  return !contains(text, "\"\"") && !contains(text, "''") && !text.ends_with('\\');
}

}  // namespace

std::vector<std::string> split_response_file(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (letter == '\\') {
      if (++i < text.size()) words.back() += text[i];
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (quote != 0 && letter == quote) {
      quote = 0;
    } else {
      words.back() += letter;
    }
  }
  return words;
}

std::vector<std::string> expand_response_files(std::vector<std::string> words, Family family) {
  int files = 0;
  for (size_t at = 0; at < words.size();) {
    auto reference = reference_at(words, at, family);
    auto text = reference ? read_regular_file(reference->path) : std::nullopt;
    if (!text || !is_unambiguous(*text, family)) {
      ++at;
      continue;
    }
    if (++files > max_files) fail("the response file ", reference->path, " includes itself");
    const auto inner = split_response_file(*text);
    auto place = words.erase(words.begin() + at, words.begin() + at + reference->words);
    words.insert(place, inner.begin(), inner.end());
  }
  return words;
}

}  // namespace kiln::toolchain
