#include "toolchain/explain/source_diff.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

std::vector<std::string_view> lines_of(std::string_view text) {
  auto lines = split(text, "\n");
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::string excerpt(std::string_view line, size_t column) {
  constexpr size_t width = 90;
  const size_t start = column < width * 2 / 3 ? 0 : column - width / 3;
  return concat(start != 0 ? "..." : "", valid_utf8(line.substr(start, width)),
                line.size() > start + width ? "..." : "");
}

}  // namespace

LineSet::LineSet(std::string_view text) {
  for (const std::string_view line : lines_of(text)) {
    // All sources have blank lines and lone braces.
    if (trim(line).size() > 2) hashes_.push_back(std::hash<std::string_view>()(line));
  }
  std::ranges::sort(hashes_);
  hashes_.erase(std::unique(hashes_.begin(), hashes_.end()), hashes_.end());
}

double LineSet::similarity_to(const LineSet& other) const {
  std::vector<size_t> shared;
  std::ranges::set_intersection(hashes_, other.hashes_, back_inserter(shared));
  return static_cast<double>(shared.size()) /
         static_cast<double>(std::max({hashes_.size(), other.hashes_.size(), size_t{1}}));
}

std::optional<LineDifference> first_difference(std::string_view before, std::string_view now) {
  const auto old_lines = lines_of(before);
  const auto lines = lines_of(now);
  const auto [old_line, line] = std::ranges::mismatch(old_lines, lines);
  const bool had_it = old_line != old_lines.end();
  const bool has_it = line != lines.end();
  if (!had_it && !has_it) return std::nullopt;
  const size_t column =
      had_it && has_it ? std::ranges::mismatch(*line, *old_line).in1 - line->begin() : 0;
  return LineDifference{static_cast<uint64_t>(line - lines.begin()) + 1,
                        had_it ? std::optional(excerpt(*old_line, column)) : std::nullopt,
                        has_it ? std::optional(excerpt(*line, column)) : std::nullopt};
}

}  // namespace kiln::toolchain
