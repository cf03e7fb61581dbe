#include "client/cli/last_run.hpp"

#include <chrono>
#include <sstream>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::cli {
namespace {

std::string path_in(const Settings& settings) { return settings.dir + "/last-run"; }

}  // namespace

uint64_t LastRun::now() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

std::optional<LastRun> LastRun::load(const Settings& settings) {
  std::istringstream text(try_read_file(path_in(settings)).value_or(""));
  LastRun run;
  return text >> run.start >> run.end ? std::optional(run) : std::nullopt;
}

void LastRun::save(const Settings& settings) const try {
  settings.prepare_dir();
  replace_file(path_in(settings), concat(start, ' ', end, '\n'), 0600);
} catch (const std::runtime_error&) {
  return;  // `kiln why` then sums up the latest misses.
}

}  // namespace kiln::cli
