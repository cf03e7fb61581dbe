#include <cstdio>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "client/command/commands.hpp"
#include "client/connection.hpp"

namespace kiln::command {
namespace {

using client::Counters;

constexpr std::string_view reason_prefix = "uncached.";

void print_json(const Counters& counters) {
  nlohmann::json json{{"uncached_reasons", nlohmann::json::object()}};
  for (const auto& [name, value] : counters) {
    if (name.starts_with(reason_prefix)) {
      json["uncached_reasons"][name.substr(reason_prefix.size())] = value;
    } else {
      json[name] = value;
    }
  }
  std::puts(json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace).c_str());
}

void print_table(Counters counters) {
  auto row = [](const std::string& label, const std::string& value) {
    std::printf("%-14s%s\n", label.c_str(), printable(value).c_str());
  };
  for (const char* name : {"hits", "joined", "compiles", "uncached"}) {
    row(name, concat(counters[name]));
  }
  for (const auto& [name, value] : counters) {
    if (name.starts_with(reason_prefix)) {
      row("", concat(value, ' ', name.substr(reason_prefix.size())));
    }
  }
  for (const char* name : {"failures", "redirects", "abandoned", "evictions", "damaged", "orphans",
                           "unstored", "running", "queued", "waiting"}) {
    if (counters[name] != 0) row(name, concat(counters[name]));
  }
  row("time saved", format_duration(Duration(counters["saved_ms"])));
  row("entries", concat(counters["entries"], " of ", counters["max_entries"]));
  row("size", concat(format_size(counters["bytes"]), " of ", format_size(counters["max_bytes"])));
}

}  // namespace

int show_statistics(const Settings& settings, bool as_json) {
  const Counters counters = client::Connection::open_or_start(settings)->statistics();
  as_json ? print_json(counters) : print_table(counters);
  return 0;
}

int stop_daemon(const Settings& settings) {
  try {
    client::Connection(settings).stop_daemon();
  } catch (const client::NoDaemon&) {
    std::fputs("kiln: no daemon is running\n", stderr);
  }
  return 0;
}

}  // namespace kiln::command
