// How alike two sources are, and where they first differ.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::toolchain {

/// A source's distinct lines, in a small form that is quick to compare with many others.
class LineSet {
 public:
  explicit LineSet(std::string_view text);

  /// The share of lines that both have, out of those of the longer: from 0 to 1.
  [[nodiscard]] double similarity_to(const LineSet& other) const;

 private:
  std::vector<size_t> hashes_;  ///< Sorted.
};

struct LineDifference {
  uint64_t line;  ///< From 1.
  /// Nothing where a text has ended. A long line is cut to the part around the difference.
  std::optional<std::string> before;
  std::optional<std::string> now;
};

/// Nothing if the texts have the same lines.
std::optional<LineDifference> first_difference(std::string_view before, std::string_view now);

}  // namespace kiln::toolchain
