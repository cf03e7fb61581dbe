// `kiln export`, `import`, `pin` and `unpin`.

#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "client/command/asking.hpp"
#include "client/command/commands.hpp"
#include "client/command/output.hpp"

namespace kiln::command {
namespace {

using client::Counters;
using schema::TagAction;

void conclude(std::string_view verb, Counters counters) {
  std::string line = concat(verb, ' ', count_of(counters["entries"], "entry", "entries"));
  if (counters["shared"] != 0)
    line += concat(", ", counters["shared"], " of them signed and so for every user");
  if (counters["missing"] != 0)
    line += concat("; ", counters["missing"], " more are no longer stored as yours");
  if (counters["unstored"] != 0) line += concat("; ", counters["unstored"], " more did not fit");
  std::fprintf(stderr, "kiln: %s\n", line.c_str());
}

}  // namespace

int export_bundle(const Settings& settings, const std::string& path) {
  const Fd bundle = make_memory_file("kiln-bundle");
  Counters counters =
      ask_about(settings, settings.tag, TagAction::bundle, [&](const schema::Message& message) {
        if (const auto* piece = message.body_as_Piece())
          write_all(bundle.get(), schema::text(piece->bytes()));
      });
  if (counters["entries"] == 0)
    fail("none of the tag's results is stored, so ", path, " is not written");
  seal(bundle);
  save_file(path, Mapping::of_sealed(bundle).bytes(), 0666);
  conclude("exported", counters);
  return 0;
}

int import_bundle(const Settings& settings, const std::string& path) {
  Frame request{schema::encode_message(schema::ImportT{})};
  request.descriptors.push_back(make_sealed_file(read_file(path)));
  const auto connection = client::Connection::open_or_start(settings);
  try {
    Counters counters = ask(*connection, std::move(request));
    conclude("imported", counters);
    return counters["unstored"] == 0 ? 0 : 1;
  } catch (const std::runtime_error& error) {
    fail("cannot import ", path, ": ", error.what());
  }
}

int pin(const Settings& settings, bool pinned) {
  conclude(pinned ? "pinned" : "unpinned",
           ask_about(settings, settings.tag, pinned ? TagAction::pin : TagAction::unpin));
  return 0;
}

}  // namespace kiln::command
