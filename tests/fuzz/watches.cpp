// Paths for a daemon to watch, one on each line; and the same bytes as a table of statuses.

#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/watch/path_watcher.hpp"

namespace kiln::fuzz {
namespace {

using namespace toolchain;

/// It is so deep that a path with no more than eight dots stays in the scratch directory.
std::string make_tree() {
  const std::string top = scratch() + "/1/2/3/4/";
  make_directories(top + "d/d");
  for (const char* file : {"f", "d/f"}) replace_file(top + file, "bytes", 0600);
  for (const auto& [link, target] :
       {std::pair("l", "d/d"), {"m", "l"}, {"d/l", "f"}, {"n", "absent"}, {"o", "o"}})
    expect(symlink(target, (top + link).c_str()) == 0, "a link can be made");
  return top;
}

void watch(std::string_view input) {
  static const std::string top = make_tree();
  static auto watcher = std::make_unique<PathWatcher>();
  if (watcher->is_full() || !watcher->refresh()) watcher = std::make_unique<PathWatcher>();
  std::vector<std::string> paths;
  for (const std::string_view line : split(input, "\n")) {
    if (std::ranges::count(line, '.') <= 8) paths.push_back(concat(top, line));
  }
  watcher->watch(paths);
  if (!watcher->refresh()) return;
  StatusTable table(watcher->table(), current_view());
  for (const std::string& path : paths) {
    const auto status = table.find(path);
    expect(!status || *status == PathStatus::of(path), "a watched path has its present status");
  }
}

}  // namespace

void try_input(std::string_view input) {
  if (PathWatcher::is_supported()) watch(input);
  try {
    StatusTable(make_sealed_file(input), current_view()).find("/");
  } catch (const std::runtime_error& error) {
    expect(contains(error.what(), "table of statuses"), "a malformed table is called that");
  }
}

}  // namespace kiln::fuzz
