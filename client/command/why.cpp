// `kiln why`.

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "base/files.hpp"
#include "client/command/asking.hpp"
#include "client/command/commands.hpp"
#include "client/command/output.hpp"
#include "toolchain/comparison.hpp"

namespace kiln::command {
namespace {

using schema::hash_cast;
using schema::MissT;
using toolchain::Outline;
using Words = std::vector<std::string>;

class Explainer {
 public:
  explicit Explainer(const std::vector<schema::KnownT>& requests) {
    for (const schema::KnownT& request : requests) {
      try {
        known_.push_back({hash_cast<Digest>(request.key), request.time,
                          Outline(schema::decode<schema::Recipe>(request.recipe, "recipe"))});
      } catch (const std::exception&) {
        continue;  // The rest may still explain it.
      }
    }
  }

  [[nodiscard]] Words causes_of(const MissT& miss) const {
    if (!miss.uncached.empty()) return {"not cacheable: " + miss.uncached};
    if (auto fate = earlier_fate(miss)) return {*fate};
    if (miss.cause != "new")
      return {miss.cause.starts_with("./") ? miss.cause.substr(2) : miss.cause};
    const auto own = std::ranges::find(known_, hash_cast<Digest>(miss.key), &Known::key);
    if (own == known_.end())
      return {"it had no entry, and its request is too old or too long to compare with others"};
    if (const Known* nearest = nearest_to(*own, miss.time))
      return own->outline.changes_from(nearest->outline);
    return {"it is new: you have built nothing else with its name or its source"};
  }

 private:
  struct Known {
    Digest key;
    uint64_t time;
    Outline outline;
  };

  static std::optional<std::string> earlier_fate(const MissT& miss) {
    const std::string& fate = miss.precedent;
    const std::string then = when(miss.precedent_time);
    if (fate.empty()) return std::nullopt;
    if (fate == "failed")
      return concat("it failed ", then,
                    ", and a failure is kept only once it repeats, and for a while");
    if (const size_t at = fate.find("not cached: "); at != std::string::npos)
      return concat("the same request, ", then, ", was ", fate.substr(at));
    if (fate != "built") return concat("its result was ", fate, ' ', then);
    if (miss.cause != "new") return std::nullopt;
    return concat("it was built ", then, ", and the store has lost that result");
  }

  /// Of two that are as near, the later.
  [[nodiscard]] const Known* nearest_to(const Known& own, uint64_t time) const {
    const Known* nearest = nullptr;
    std::pair least(SIZE_MAX, SIZE_MAX);
    for (const Known& other : known_) {
      if (&other == &own || other.time > time || !own.outline.is_akin(other.outline)) continue;
      const auto distance = own.outline.distance_from(other.outline);
      if (distance > least) continue;
      least = distance;
      nearest = &other;
    }
    return nearest;
  }

  std::vector<Known> known_;
};

void print(const MissT& miss, const Words& causes) {
  constexpr size_t max_causes = 12;
  const std::string cost = miss.milliseconds == 0
                               ? ""
                               : concat(", ", miss.result.starts_with("failed") ? "failed in " : "",
                                        format_duration(Duration(miss.milliseconds)));
  std::printf(
      "%s  %s  %s\n", styled(miss.id, Style::faint).c_str(),
      styled(miss.signature.empty() ? "(unnamed)" : miss.signature, Style::strong).c_str(),
      styled(concat('(', base_name(miss.compiler), ", ", when(miss.time), cost, ')'), Style::faint)
          .c_str());
  for (const std::string& cause : std::span(causes).first(std::min(causes.size(), max_causes)))
    std::printf("  %s\n", on_one_line(cause).c_str());
  if (causes.size() > max_causes)
    std::printf("  and %zu more, which --json shows\n", causes.size() - max_causes);
}

}  // namespace

int explain_misses(const Settings& settings, const Inspection& given) {
  schema::QueryT wanted;
  wanted.names = {given.name};
  wanted.count = given.count != 0 ? given.count : 10;
  const Answer answer = query(settings, schema::Topic::misses, wanted);
  if (answer.misses.empty() && !given.name.empty())
    fail("none of your recent misses has the id or name \"", given.name, '"');
  const Explainer explainer(answer.requests);
  std::vector<Record> records;
  for (const MissT& miss : answer.misses) {
    const Words causes = explainer.causes_of(miss);
    if (!given.wants_json) print(miss, causes);
    records.push_back({{"id", miss.id},
                       {"time_ms", miss.time},
                       {"signature", miss.signature},
                       {"compiler", miss.compiler},
                       {"build_ms", miss.milliseconds},
                       {"result", miss.result},
                       {"causes", causes}});
  }
  if (given.wants_json) {
    print_json({}, {{"misses", records}});
  } else if (records.empty()) {
    std::fputs("kiln: you have had no misses\n", stderr);
  }
  return 0;
}

}  // namespace kiln::command
