// Patterns: text in which marks stand for paths that are not part of the key.
//
// One request has up to three spellings of each place: the caller's, the one that the compiler is
// given, and the one that is written into outputs. Keys, traces and stored diagnostics hold none of
// them, only a mark: NUL, the place's index in decimal, NUL. Two NULs are a literal one.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kiln::toolchain {

/// Every request has these places first.
inline constexpr size_t working_place = 0;
inline constexpr size_t temporary_place = 1;

std::string mark(size_t place);

/// The place that `pattern` begins with, and the rest of it.
struct Marked {
  size_t place;
  std::string_view rest;
};
std::optional<Marked> leading_mark(std::string_view pattern);

/// Puts `paths[i]` for each mark of place i. Throws if there is no such place.
std::string expand(std::string_view pattern, std::span<const std::string> paths);

struct Spelling {
  std::string path;
  size_t place;
};
/// The inverse: puts a mark for each of `spellings` in `text`, preferring the longest.
std::string abstract(std::string_view text, std::span<const Spelling> spellings);

}  // namespace kiln::toolchain
