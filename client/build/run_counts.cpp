#include "client/build/run_counts.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <charconv>

#include "base/descriptor.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace kiln::client {

void add_to_run_counts(Origin origin, Duration saved) {
  const std::string path(environment_value(run_counts_variable));
  const Fd file = path.empty() ? Fd() : try_open(path, O_WRONLY | O_APPEND);
  if (!file) return;
  const char kind = origin == Origin::compiled ? 'c' : origin == Origin::uncached ? 'u' : 'h';
  const std::string line = concat(kind, saved.count(), '\n');
  std::ignore = write(file.get(), line.data(), line.size());
}

RunCounts::RunCounts(std::string_view lines) {
  for (std::string_view line : split(lines, "\n")) {
    if (line.empty()) continue;
    ++(line[0] == 'h' ? hits : line[0] == 'c' ? compiles : uncached);
    int64_t milliseconds = 0;
    std::from_chars(line.begin() + 1, line.end(), milliseconds);
    saved += Duration(milliseconds);
  }
}

std::string RunCounts::summary() const {
  if (hits + compiles + uncached == 0) return "saw no compiler; if one ran, put kiln before it";
  return concat(count_of(hits, "hit", "hits"), ", ", count_of(compiles, "compile", "compiles"),
                ", ", uncached == 0 ? "" : concat(uncached, " uncached, "), format_duration(saved),
                " saved");
}

}  // namespace kiln::client
