// Reads a TOML settings file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

struct WrittenSetting {
  std::string name;
  std::string value;
  size_t line;
};

/// The top-level keys of `text`, ordered by name, with numbers and booleans as text and a list's
/// strings on a line each. Throws for anything else, naming `path` and the line.
std::vector<WrittenSetting> parse_settings_file(std::string_view text, const std::string& path);

}  // namespace kiln
