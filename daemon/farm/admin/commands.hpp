// What kiln-farm does for `kiln farm`.
#pragma once

#include <string>
#include <vector>

namespace kiln::farm {

/// What to add to a farm, or to change.
struct Blueprint {
  std::string directory;
  std::vector<std::string> servers;
  std::vector<std::string> hosts;
  std::vector<std::string> workers;
  std::string size;
};

void initialise(const Blueprint& blueprint);
void show_status(const std::string& member_directory, bool wants_json);

}  // namespace kiln::farm
