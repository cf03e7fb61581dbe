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
using schema::Precedent;
using toolchain::Outline;
using Words = std::vector<std::string>;

struct Known {
  std::string id;
  Digest key;
  uint64_t time;
  Outline outline;
};

struct Explanation {
  Words causes;
  const Known* compared_with = nullptr;
};

std::string describe_precedent(const MissT& miss) {
  const std::string then = when(miss.precedent_time);
  const char* since = miss.precedent_fits ? "" : ", and a file that it looks for has changed since";
  switch (miss.precedent) {
    case Precedent::removed:
      return concat("its result was ", miss.precedent_detail, ' ', then, since);
    case Precedent::failed:
      return concat("its last build failed ", then,
                    miss.precedent_fits
                        ? ", and a failure is kept only once it repeats, and for a while"
                        : since);
    case Precedent::uncached:
      return concat("its last run, ", then, ", left no entry (", miss.precedent_detail, ')');
    default: return concat("it was built ", then, ", and the store has lost that result");
  }
}

class Explainer {
 public:
  explicit Explainer(const std::vector<schema::KnownT>& requests) {
    for (const schema::KnownT& request : requests) {
      try {
        known_.push_back({request.id, hash_cast<Digest>(request.key), request.time,
                          Outline(schema::decode<schema::Recipe>(request.recipe, "recipe"))});
      } catch (const std::exception&) {
        continue;  // The rest may still explain it.
      }
    }
  }

  [[nodiscard]] Explanation explain(const MissT& miss) const {
    if (!miss.uncached.empty()) return {{"not cacheable: " + miss.uncached}};
    // With an entry on offer, it takes the loss of one that would have fitted to explain more.
    const bool lost_its_own = miss.precedent_fits && miss.precedent != Precedent::lost;
    if (miss.precedent != Precedent::none && (miss.cause.empty() || lost_its_own))
      return {{describe_precedent(miss)}};
    const Known* own = find(miss.id);
    if (!miss.cause.empty()) {
      const Known* rival = find(miss.rival);
      const std::string cause = own != nullptr && rival != nullptr
                                    ? own->outline.restate(miss.cause, rival->outline)
                                    : miss.cause;
      return {{cause.starts_with("./") ? cause.substr(2) : cause}, rival};
    }
    if (own == nullptr)
      return {{"it had no entry, and its request is too old or too long to compare with others"}};
    const Known* nearest = nearest_to(*own, miss.time);
    if (nearest == nullptr)
      return {
          {"it is new: you have built nothing else from its source, or under its path or "
           "signature"}};
    return {own->outline.changes_from(nearest->outline), nearest};
  }

 private:
  [[nodiscard]] const Known* find(const std::string& id) const {
    const auto found = std::ranges::find(known_, id, &Known::id);
    return found == known_.end() ? nullptr : &*found;
  }

  /// Of two that are as near, the later.
  [[nodiscard]] const Known* nearest_to(const Known& own, uint64_t time) const {
    const Known* nearest = nullptr;
    Outline::Distance least;
    for (const Known& other : known_) {
      if (other.key == own.key || other.time > time || !own.outline.is_akin(other.outline))
        continue;
      const auto distance = own.outline.distance_from(other.outline);
      if (nearest != nullptr && distance > least) continue;
      least = distance;
      nearest = &other;
    }
    return nearest;
  }

  std::vector<Known> known_;
};

void print(const MissT& miss, const Explanation& explanation) {
  constexpr size_t max_causes = 12;
  const auto& [causes, earlier] = explanation;
  const std::string cost = miss.milliseconds == 0
                               ? ""
                               : concat(", ", miss.failed ? "failed in " : "",
                                        format_duration(Duration(miss.milliseconds)));
  const std::string facts = concat('(', base_name(miss.compiler), ", ", when(miss.time), cost,
                                   earlier != nullptr ? "; compared with " + earlier->id : "", ')');
  std::printf("%s  %s  %s\n", styled(miss.id, Style::faint).c_str(),
              styled(miss.signature.empty() ? "(unnamed)" : miss.signature, Style::strong).c_str(),
              styled(facts, Style::faint).c_str());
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
    const Explanation explanation = explainer.explain(miss);
    const Known* earlier = explanation.compared_with;
    if (!given.wants_json) print(miss, explanation);
    records.push_back({{"id", miss.id},
                       {"time_ms", miss.time},
                       {"signature", miss.signature},
                       {"compiler", miss.compiler},
                       {"build_ms", miss.milliseconds},
                       {"result", miss.result},
                       {"causes", explanation.causes},
                       {"compared_with", earlier != nullptr ? Value(earlier->id) : nullptr}});
  }
  if (given.wants_json) {
    print_json({}, {{"misses", records}});
  } else if (records.empty()) {
    std::fputs("kiln: you have had no misses\n", stderr);
  }
  return 0;
}

}  // namespace kiln::command
