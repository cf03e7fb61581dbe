#include "base/settings_file.hpp"

#define TOML_ENABLE_FORMATTERS 0
#include <algorithm>

#include <toml++/toml.h>

#include "base/error.hpp"

namespace kiln {
namespace {

toml::table parse_table(std::string_view text, const std::string& path) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail(path, ": the file is UTF-16; save it as UTF-8");
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t number = error.source().begin.line;
    const auto lines = split(text, "\n");
    const std::string_view line = number - 1 < lines.size() ? trim(lines[number - 1]) : "";
    const bool unquoted = contains(line, "=") && line.find_first_of("\"'") == std::string::npos &&
                          !contains(error.description(), "redefine");
    fail(path, ':', number, ": ", error.description(), ", in: ", line.substr(0, 200),
         unquoted ? " (a value other than a plain number needs double quotes)" : "");
  }
}

}  // namespace

std::vector<WrittenSetting> parse_settings_file(std::string_view text, const std::string& path) {
  auto is_plain = [](const toml::node& item) { return item.is_string() || item.is_integer(); };
  std::vector<WrittenSetting> settings;
  for (const auto& [key, node] : parse_table(text, path)) {
    WrittenSetting& setting = settings.emplace_back();
    setting.name = key.str();
    setting.line = key.source().begin.line;
    if (const auto* string = node.as_string()) {
      setting.value = string->get();
    } else if (const auto* integer = node.as_integer()) {
      setting.value = std::to_string(integer->get());
    } else if (const auto* real = node.as_floating_point()) {
      setting.value = replace_all(std::to_string(real->get()), ",", ".");
    } else if (const auto* boolean = node.as_boolean()) {
      setting.value = boolean->get() ? "true" : "false";
    } else if (const auto* list = node.as_array();
               list != nullptr && std::ranges::all_of(*list, is_plain)) {
      for (const toml::node& item : *list) {
        setting.value +=
            concat(setting.value.empty() ? "" : "\n",
                   item.is_string() ? item.as_string()->get() : concat(item.as_integer()->get()));
      }
    } else {
      fail(path, ':', setting.line, ": ", setting.name,
           node.is_table() ? " is a section, and Kiln's settings have none"
                           : " must be a string, a number or a list of those");
    }
  }
  return settings;
}

}  // namespace kiln
