// `kiln config`.

#include <algorithm>
#include <cstdio>

#include "base/text.hpp"
#include "client/command/asking.hpp"
#include "client/command/commands.hpp"
#include "client/command/output.hpp"

namespace kiln::command {
namespace {

using schema::SettingValueT;

/// None if no daemon runs. It starts none.
std::vector<SettingValueT> settings_of_daemon(const Settings& settings) try {
  client::Connection connection(settings);
  return query(connection, schema::Topic::settings).settings;
} catch (const client::NoDaemon&) {
  return {};
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "kiln: the daemon's own settings are left out: %s\n",
               on_one_line(error.what()).c_str());
  return {};
}

}  // namespace

int show_settings(const Settings& settings, const Inspection& given) {
  const std::vector<SettingValueT> running = settings_of_daemon(settings);
  std::vector<Record> records;
  Table table({"SETTING", "VALUE", "FROM", ""});
  for (const SettingDefinition& definition : setting_definitions()) {
    const std::string name(definition.name);
    std::string value = definition.codec.show(settings);
    std::string source = settings.source_of(name);
    std::string note;
    const auto theirs = std::ranges::find(running, name, &SettingValueT::name);
    // A private daemon has no time limit of its own.
    if (theirs != running.end() && theirs->value != value &&
        (definition.audience != Audience::both || !theirs->value.empty())) {
      if (definition.audience == Audience::both) {
        note = concat("the daemon has ", theirs->value, ", from ", theirs->source);
      } else {
        if (source != "default") note = concat(value, ", from ", source, ", is not in force");
        value = theirs->value;
        source = "the running daemon: " + theirs->source;
      }
    }
    records.push_back({{"name", name}, {"value", value}, {"source", source}, {"note", note}});
    const bool is_worked_out = definition.placeholder == "N" || definition.placeholder == "SIZE" ||
                               name == "farm_compilers";
    table.add({name,
               !value.empty()  ? value
               : is_worked_out ? "(automatic)"
                               : "(none)",
               {source, source == "default" ? Style::faint : Style::plain},
               {note, Style::doubtful}});
  }
  given.wants_json ? print_json({}, {{"settings", records}})
                   : void(std::fputs(table.render().c_str(), stdout));
  return 0;
}

}  // namespace kiln::command
