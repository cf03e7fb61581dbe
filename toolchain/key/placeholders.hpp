// Patterns: text in which placeholders stand for paths that are not part of the key.
//
// Such a path has up to three spellings: the caller's, the one that the compiler is given, and the
// one that is written into outputs. Keys, traces and stored diagnostics hold only its placeholder:
// NUL, the placeholder's index in decimal, NUL. Two NULs stand for a literal NUL.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kiln::toolchain {

/// Every request begins with these placeholders.
inline constexpr size_t cwd_placeholder = 0;
inline constexpr size_t tmp_placeholder = 1;

/// The stem that a source with a random name is given, with portable paths.
inline constexpr std::string_view anonymous_stem = "kiln_source";

std::string placeholder_text(size_t placeholder);

/// The placeholder that a pattern begins with, and the rest of the pattern.
struct LeadingPlaceholder {
  size_t placeholder;
  std::string_view rest;
};
std::optional<LeadingPlaceholder> leading_placeholder(std::string_view pattern);

/// Replaces each placeholder i by `paths[i]`. Throws if the pattern is malformed.
std::string expand(std::string_view pattern, std::span<const std::string> paths);

/// Whether a character may continue a path, in text that does not say where paths end.
bool is_path_character(char letter);

/// Whether no tool would quote or escape this path.
bool is_plain_path(std::string_view path);

struct PathBinding {
  std::string path;
  std::string pattern;
  bool is_file = false;  ///< A relative directory is told from a word by the slash after it.
};
/// The inverse of expand(): replaces each bound path that stands at the start of a path in `text`,
/// preferring the longest.
std::string to_pattern(std::string_view text, std::span<const PathBinding> bindings);

}  // namespace kiln::toolchain
