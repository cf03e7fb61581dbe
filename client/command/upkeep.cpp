// `kiln rm`, `gc` and `verify`.

#include <cstdio>

#include "base/text.hpp"
#include "client/command/asking.hpp"
#include "client/command/commands.hpp"
#include "client/command/output.hpp"

namespace kiln::command {
namespace {

int report_removal(client::Counters counters, bool wants_json) {
  if (wants_json) {
    print_json({{"removed", counters["removed"]},
                {"freed_bytes", counters["freed_bytes"]},
                {"orphans", counters["orphans"]}});
    return 0;
  }
  std::printf(
      "Removed %s, which freed %s%s.\n", count_of(counters["removed"], "entry", "entries").c_str(),
      format_size(counters["freed_bytes"]).c_str(),
      counters["orphans"] == 0
          ? ""
          : concat(", and ", count_of(counters["orphans"], "stray file", "stray files")).c_str());
  return 0;
}

}  // namespace

int remove_entries(const Settings& settings, const Inspection& given) {
  schema::QueryT wanted;
  wanted.names = given.ids;
  return report_removal(query(settings, schema::Topic::removal, wanted).counters, given.wants_json);
}

int collect_garbage(const Settings& settings, const Inspection& given) {
  schema::QueryT wanted;
  if (given.unused_for) wanted.unused_for = given.unused_for->count();
  if (given.keep_bytes) wanted.keep_bytes = *given.keep_bytes;
  return report_removal(query(settings, schema::Topic::garbage, wanted).counters, given.wants_json);
}

int verify_store(const Settings& settings, const Inspection& given) {
  schema::QueryT wanted;
  wanted.repair = given.repair;
  wanted.count = UINT64_MAX;
  Answer answer = query(settings, schema::Topic::damage, wanted);
  client::Counters& counters = answer.counters;
  const bool is_sound =
      counters["damaged"] + counters["index_faults"] + counters["ledger_faults"] == 0;
  const int status = is_sound || given.repair ? 0 : 1;
  std::vector<std::string> ids;
  std::ranges::transform(answer.entries, back_inserter(ids), &schema::ListedT::id);
  if (given.wants_json) {
    Record record{
        {"sound", is_sound}, {"repaired", given.repair && !is_sound}, {"damaged_ids", ids}};
    for (const char* name : {"checked", "damaged", "index_faults", "ledger_faults", "orphans"})
      record.emplace_back(name, counters[name]);
    print_json(record);
    return status;
  }
  auto complain = [&](const std::string& fault, std::string_view remedy) {
    std::printf("%s%s\n", styled(fault, Style::bad).c_str(),
                given.repair ? concat(": ", remedy).c_str() : "");
  };
  for (const std::string& id : ids) complain(id + " is damaged", "removed");
  if (const uint64_t others = counters["damaged"] - ids.size(); others != 0)
    complain(
        count_of(others, "entry of another user is", "entries of other users are") + " damaged",
        "removed");
  if (counters["index_faults"] != 0)
    complain(count_of(counters["index_faults"], "row of the index is", "rows of the index are") +
                 " wrong",
             "mended");
  if (counters["ledger_faults"] != 0)
    complain("The ledger is damaged", "set aside, and begun again");
  std::printf("Checked %s. %s\n", count_of(counters["checked"], "entry", "entries").c_str(),
              is_sound ? "Nothing is damaged."
              : given.repair
                  ? "What was removed is built again when it is next asked for."
                  : "Nothing damaged is ever served. kiln verify --repair clears it away.");
  return status;
}

}  // namespace kiln::command
