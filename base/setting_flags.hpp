// A flag for each setting, for the programs that parse their command line with CLI11.
#pragma once

#include <CLI/App.hpp>

#include "base/settings.hpp"

namespace kiln {

/// Parsing then appends each flag that was given to `overrides`.
inline void add_setting_flags(CLI::App& app, NamedValues& overrides, bool for_daemon) {
  auto add = [&](std::string_view name, std::string_view placeholder, std::string_view help) {
    auto keep = [&overrides, name](const std::string& value) {
      overrides.emplace_back(name, value);
    };
    app.add_option_function<std::string>(setting_flag(name), keep, std::string(help))
        ->type_name(std::string(placeholder))
        ->group("Settings, which override the settings file and KILN_* variables")
        ->take_last();
  };
  add("config", "FILE", "The settings file");
  for (const SettingDefinition& setting : setting_definitions()) {
    if (for_daemon || setting.audience != Audience::system)
      add(setting.name, setting.placeholder, setting.help);
  }
}

}  // namespace kiln
