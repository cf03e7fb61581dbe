// `kiln export`, `import`, `pin`, `unpin` and `pins`.

#include <pwd.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/daemon_requests.hpp"
#include "client/cli/output.hpp"

namespace kiln::cli {
namespace {

using client::Counters;
using schema::TagAction;
using schema::TagRequestT;

/// Prints how many entries were handled, and how many were not. Returns the exit status.
int summarise(std::string_view verb, Counters counters) {
  std::string line = concat(verb, ' ', count_of(counters["entries"], "entry", "entries"));
  if (counters["shared"] != 0)
    line += concat(", ", counters["shared"], " of them signed and so for every user");
  if (counters["still_pinned"] != 0)
    line += concat("; other tags still pin ", counters["still_pinned"], " of them");
  if (counters["outdated"] != 0) {
    line += concat("; ", counters["outdated"], " of them, from an earlier version of Kiln, ",
                   "will not be served: kiln warm builds them again");
  }
  std::string shortfall;
  for (const auto& [counter, cause] : {std::pair("missing", "no longer stored"),
                                       {"not_owned", "stored as another user's"},
                                       {"unstored", "left out for want of room"}}) {
    if (counters[counter] != 0)
      shortfall += concat("; ", count_of(counters[counter], "more is ", "more are "), cause);
  }
  if (counters["forgotten"] != 0) shortfall += "; " + forgotten_requests(counters["forgotten"]);
  print_note(line, shortfall);
  return shortfall.empty() ? 0 : 1;
}

uid_t find_user(const std::string& name) {
  if (const passwd* account = getpwnam(name.c_str())) return account->pw_uid;
  if (name.size() > 10 || name.find_first_not_of("0123456789") != std::string::npos ||
      parse_count(name) > UINT32_MAX)
    fail("there is no user \"", name, '"');
  return parse_count(name);
}

}  // namespace

int export_bundle(const Settings& settings, const std::string& path) {
  const Fd bundle = make_memory_file("kiln-bundle");
  auto on_message = [&](const schema::Message& message) {
    if (const auto* chunk = message.body_as_Chunk())
      write_all(bundle.get(), schema::text(chunk->bytes()));
  };
  Counters counters = ask(settings, TagRequestT{{}, TagAction::bundle, settings.tag}, on_message);
  if (counters["entries"] == 0)
    fail("none of the tag's results is stored, so ", path, " is not written");
  seal(bundle);
  save_file(path, Mapping::of_frozen(bundle).bytes(), 0666);
  return summarise("exported", counters);
}

int import_bundle(const Settings& settings, const std::string& path) {
  Frame request{schema::encode_message(schema::ImportT{{}, settings.tag})};
  request.descriptors.push_back(make_sealed_file(read_file(path)));
  const auto connection = client::Connection::open_or_start(settings);
  try {
    return summarise("imported", ask(*connection, std::move(request)));
  } catch (const std::runtime_error& error) {
    fail("cannot import ", path, ": ", error.what());
  }
}

int pin(const Settings& settings) {
  return summarise("pinned", ask(settings, TagRequestT{{}, TagAction::pin, settings.tag}));
}

int unpin(const Settings& settings, const std::string& user) {
  TagRequestT request{{}, TagAction::unpin, settings.tag};
  if (!user.empty()) request.user = find_user(user);
  return summarise("unpinned", ask(settings, request));
}

int list_pins(const Settings& settings, const Inspection& given) {
  std::vector<Record> records;
  Table table({"USER", "TAG", ">ENTRIES", ">SIZE", "NOTES"});
  const QueryAnswer answer = query(settings, {{}, schema::Topic::pins});
  for (const auto& pins : answer.pins) {
    records.push_back({{"user", uint64_t{pins->user}},
                       {"tag", pins->tag},
                       {"entries", pins->entries},
                       {"bytes", pins->bytes},
                       {"missing", pins->missing}});
    const auto note = pins->missing == 0 ? "" : concat(pins->missing, " more to be built again");
    table.add({user_name(pins->user), pins->tag.empty() ? "(not recorded)" : pins->tag,
               concat(pins->entries), format_size(pins->bytes),
               Table::Cell(note, Style::doubtful)});
  }
  given.wants_json ? print_json({}, {{"pins", records}}) : table.print_or("nothing is pinned");
  return 0;
}

}  // namespace kiln::cli
