// Counts the requests of one `kiln run`. The daemon's counters would include other programs'.
#pragma once

#include <string>

#include <kiln/client.hpp>

#include "base/units.hpp"

namespace kiln::client {

/// Names a file to which every client below `kiln run` appends a line for each request.
inline constexpr const char* run_counts_variable = "KILN_TALLY";

/// Does nothing outside `kiln run`.
void add_to_run_counts(Origin origin, Duration saved);

struct RunCounts {
  /// From such a file's text.
  explicit RunCounts(std::string_view lines);

  /// "12 hits, 3 compiles, 41 s saved", or that there was no request.
  [[nodiscard]] std::string summary() const;

  size_t hits = 0;
  size_t compiles = 0;
  size_t uncached = 0;
  Duration saved{};
};

}  // namespace kiln::client
