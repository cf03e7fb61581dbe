#include "toolchain/trace/trace_checker.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/files.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/cmdline/compiler.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/trace/file_aliases.hpp"
#include "toolchain/trace/file_origin.hpp"
#include "toolchain/trace/loader_cache.hpp"
#include "toolchain/trace/output_state.hpp"
#include "toolchain/trace/variable_checker.hpp"

namespace kiln::toolchain {
namespace {

using schema::hash_cast;
using schema::MissCause;

/// Shorter traces are checked path by path, which a later batch can repeat more cheaply still.
constexpr size_t long_trace = 160;

Difference difference_at(const std::string& path, std::string_view change) {
  return {path, concat(path, ' ', change)};
}

bool has_content(const schema::Fact& fact) { return fact.hash() != nullptr && !fact.listed(); }

/// Whether a pattern is unlikely to name something that the build has just written. One path that
/// has changed costs its whole group a second look.
bool is_lasting(const flatbuffers::String* pattern) {
  const std::string_view text = pattern->string_view();
  return text.starts_with('/') || (text.starts_with('\0') && !text.ends_with('\0'));
}

/// Whether a BatchStatCheck can check this fact.
bool is_batchable(const schema::Fact& fact) {
  return has_content(fact) && is_lasting(fact.path()) && fact.modified() == 0 &&
         fact.origin() == nullptr && schema::text(fact.link()).empty();
}

/// Says that a file has appeared, and which of the run's inputs it probably shadows: the one whose
/// path ends most like its own.
std::string describe_appearance(const std::string& path, const schema::Trace& trace,
                                std::span<const std::string> paths) {
  const auto names = split(path, "/");
  std::string hidden;
  ptrdiff_t most = 0;
  for (const schema::Fact* fact : *trace.facts()) {
    if (!has_content(*fact)) continue;
    const std::string other = expand(fact->path()->string_view(), paths);
    const auto others = split(other, "/");
    const auto ends = std::mismatch(names.rbegin(), names.rend(), others.rbegin(), others.rend());
    const ptrdiff_t common = ends.first - names.rbegin();
    if (common >= most) hidden = common > most ? other : "";  // Of two as likely, neither is named.
    most = std::max(most, common);
  }
  return hidden.empty() ? path + " appeared" : concat(path, " now shadows ", hidden);
}

std::optional<std::string> stream_difference(const schema::Trace& trace,
                                             const schema::StreamsT& streams) {
  if (trace.terminal() != nullptr && trace.terminal()->string_view() != streams.terminal)
    return "its diagnostics were for another kind of terminal";
  if (trace.streams() ==
      (streams.are_merged ? schema::StreamUse::separate : schema::StreamUse::merged))
    return "standard output and standard error are now, or are no longer, the same file";
  return std::nullopt;
}

}  // namespace

TraceChecker::Change TraceChecker::difference(const schema::Trace& trace, Paths paths,
                                              StatusTable* watched) {
  if (auto change = check_paths(trace, paths)) return change;
  if (auto text = stream_difference(trace, environment_.streams()))
    return Difference{"", *text, false, MissCause::terminal};
  if (auto text = variable_difference(trace, environment_))
    return Difference{"", *text, false, MissCause::variable};
  for (const schema::PriorOutput* prior : schema::items(trace.prior_outputs())) {
    const std::string path = expand(prior->path()->string_view(), paths);
    if (state_of_output(path, prior->mode()) != prior->state()->string_view())
      return difference_at(path, "is now, or is no longer, a link or a file with another mode");
  }
  watched_ = watched;
  Change change = file_difference(trace, paths);
  watched_ = nullptr;
  if (change && change->has_appeared)
    change->text = describe_appearance(normalize_path(change->path), trace, paths);
  return change;
}

TraceChecker::Change TraceChecker::check_paths(const schema::Trace& trace, Paths paths) {
  for (const schema::RequiredPath* required : schema::items(trace.required_paths())) {
    used_placeholders_ = true;
    if (required->placeholder() >= paths.size()) schema::reject("trace");
    const std::string_view then = required->path()->string_view();
    const std::string_view now = paths[required->placeholder()];
    if (required->is_name() ? base_name(now) == base_name(then) : now == then) continue;
    return Difference{"",
                      concat(schema::text(required->subject()), ' ', then, ", which is now ", now),
                      false, required->cause()};
  }
  used_placeholders_ |= trace.needs_plain_paths();
  const auto odd =
      trace.needs_plain_paths() ? std::ranges::find_if_not(paths, is_plain_path) : paths.end();
  if (odd == paths.end()) return std::nullopt;
  return Difference{"", concat("an output would have to escape the path ", *odd), false,
                    MissCause::path_in_output};
}

std::vector<Expectation> TraceChecker::expectations_of(const schema::Trace& trace, Paths paths) {
  auto path_of = [&](const flatbuffers::String* pattern) {
    if (!pattern->string_view().starts_with('\0')) return pattern->c_str();
    used_placeholders_ = true;
    return keep(expand(pattern->string_view(), paths)).begin();
  };
  std::vector<Expectation> expectations;
  expectations.reserve(trace.facts()->size() + trace.missing()->size());
  for (uint32_t index = 0; index < trace.facts()->size(); ++index) {
    const schema::Fact& fact = *trace.facts()->Get(index);
    if (!is_batchable(fact)) continue;
    expectations.push_back({path_of(fact.path()), fact.hash(), index, fact.kind(),
                            fact.link() != nullptr ? Links::stop : Links::follow});
  }
  for (uint32_t index = 0; index < trace.missing()->size(); ++index) {
    const schema::MissingPaths& missing = *trace.missing()->Get(index);
    if (!is_lasting(missing.directory())) continue;
    expectations.push_back(
        {path_of(missing.directory()), missing.hash(), index, Kind::directory, Links::follow});
  }
  for (Expectation& expected : expectations) {
    if (const auto known = find_watched(expected.path))
      expected.watched = expected.links == Links::follow ? known->followed : known->itself;
  }
  return expectations;
}

TraceChecker::Change TraceChecker::file_difference(const schema::Trace& trace, Paths paths) {
  // Later traces go path by path, so that what they share is looked at once.
  const bool is_batched = !std::exchange(has_checked_, true) && trace.facts()->size() >= long_trace;
  const auto expectations = is_batched ? expectations_of(trace, paths) : std::vector<Expectation>();
  BatchStatCheck batch(expectations, stat_cache_);
  for (const schema::Fact* fact : *trace.facts()) {
    if (is_batched && is_batchable(*fact)) continue;
    if (auto change = check(*fact, paths)) return change;
  }
  for (const schema::MissingPaths* missing : *trace.missing()) {
    if (is_batched && is_lasting(missing->directory())) continue;
    if (auto change = check(*missing, paths)) return change;
  }
  if (trace.libraries() != nullptr &&
      !inspector_.lists(status(visit(loader_cache_path, paths), Links::follow),
                        *trace.libraries())) {
    return difference_at(loader_cache_path, "leads to other libraries");
  }
  if (auto change = check_aliases(trace, paths)) return change;
  if (auto change = check_programs(trace)) return change;
  for (const std::span<const Expectation> group : batch.finish()) {
    if (auto change = check(group, trace, paths)) return change;
  }
  looked_beyond_stamps_ |= is_batched;
  return std::nullopt;
}

TraceChecker::Change TraceChecker::check(const schema::MissingPaths& missing, Paths paths) {
  const Status& directory = status(visit(missing.directory()->string_view(), paths), Links::follow);
  if (inspector_.lacks_all(path_, directory, missing)) return std::nullopt;
  looked_beyond_stamps_ = true;
  const size_t length = path_.append("/").size();
  for (const flatbuffers::String* path : *missing.paths()) {
    path_.replace(length, std::string::npos, path->string_view());
    if (status_of(path_, Links::stop).error != ENOENT) return Difference{path_, "", true};
  }
  return std::nullopt;
}

TraceChecker::Change TraceChecker::check(std::span<const Expectation> group,
                                         const schema::Trace& trace, Paths paths) {
  looked_beyond_stamps_ = false;
  std::ignore = inspector_.has_examined();
  for (const Expectation& expected : group) {
    visit(expected.path, {}).digest.reset();  // So the check shows if the stat cache has it.
    auto change = expected.kind == Kind::directory
                      ? check(*trace.missing()->Get(expected.index), paths)
                      : check(*trace.facts()->Get(expected.index), paths);
    if (change) return change;
  }
  if (looked_beyond_stamps_ || inspector_.has_examined()) return std::nullopt;
  auto look = [&](const Expectation& it) { return status(visit(it.path, {}), it.links); };
  stat_cache_.note_passed(summarise(group, look));
  return std::nullopt;
}

TraceChecker::Change TraceChecker::check_aliases(const schema::Trace& trace, Paths paths) {
  std::vector<AliasCandidate> candidates;
  candidates.reserve(trace.aliases()->size());
  for (const schema::FileAlias* alias : *trace.aliases()) {
    if (alias->fact() >= trace.facts()->size()) schema::reject("trace");
    const schema::Fact& fact = *trace.facts()->Get(alias->fact());
    candidates.push_back({alias->fact(),
                          status(visit(fact.path()->string_view(), paths), Links::follow).stamp,
                          has_content(fact) ? hash_cast<Digest>(*fact.hash()).prefix() : 0});
  }
  uint32_t index = 0;
  for (const schema::FileAlias& now : find_aliases(candidates)) {
    const schema::FileAlias& then = *trace.aliases()->Get(index++);
    if (now.same_file() == then.same_file() && now.same_age() == then.same_age()) continue;
    return difference_at(expand(trace.facts()->Get(now.fact())->path()->string_view(), paths),
                         "is now, or is no longer, an alias of another path");
  }
  return std::nullopt;
}

TraceChecker::Change TraceChecker::check_programs(const schema::Trace& trace) {
  const std::string& search_path = environment_.search_path();
  if (hash_cast<Digest>(*trace.search_path()) == Digest::of(search_path)) return std::nullopt;
  looked_beyond_stamps_ = true;
  for (const schema::Program* program : *trace.programs()) {
    const auto found = find_program(program->name()->string_view(), search_path);
    if ((found ? normalize_path(*found) : "") != program->path()->string_view()) {
      return Difference{"", concat("PATH leads to another ", program->name()->string_view()), false,
                        MissCause::variable};
    }
  }
  return std::nullopt;
}

bool TraceChecker::revalidate() {
  bool same = !std::exchange(looked_beyond_stamps_, false);
  same &= !inspector_.has_examined() && !inspector_.has_revalidated();
  has_checked_ = false;
  auto update = [&](auto& known, const auto& now) { same &= std::exchange(*known, now) == now; };
  for (auto& [name, seen] : seen_) {
    const char* path = name.begin();
    if (seen.itself) update(seen.itself, status_of(path, Links::stop));
    if (seen.followed) update(seen.followed, status_of(path, Links::follow));
    if (seen.link) update(seen.link, link_target(path).value_or(""));
    seen.digest.reset();
  }
  return same;
}

TraceChecker::Seen& TraceChecker::visit(std::string_view pattern, Paths paths) {
  if (pattern.starts_with('\0')) {
    used_placeholders_ = true;
    path_ = expand(pattern, paths);
  } else {
    path_.assign(pattern);
  }
  if (const auto found = seen_.find(path_); found != seen_.end()) return found->second;
  Seen& seen = seen_[keep(path_)];
  if (auto known = find_watched(path_))
    seen = {known->itself, known->followed, std::move(known->link), std::nullopt};
  return seen;
}

std::optional<PathStatus> TraceChecker::find_watched(std::string_view path) {
  return watched_ != nullptr ? watched_->find(path) : std::nullopt;
}

std::string_view TraceChecker::keep(const std::string& path) {
  char* kept = static_cast<char*>(memory_.allocate(path.size() + 1, 1));
  std::memcpy(kept, path.c_str(), path.size() + 1);
  return {kept, path.size()};
}

const Status& TraceChecker::status(Seen& seen, Links links) {
  if (links == Links::follow && seen.itself && !seen.itself->is_link) return *seen.itself;
  std::optional<Status>& known = links == Links::follow ? seen.followed : seen.itself;
  if (!known) known = status_of(path_, links);
  return *known;
}

TraceChecker::Change TraceChecker::check(const schema::Fact& fact, Paths paths) {
  Seen& seen = visit(fact.path()->string_view(), paths);
  auto unless = [&](bool is_same, const char* change) {
    return is_same ? Change() : difference_at(path_, change);
  };
  if (fact.link() != nullptr) {
    const std::string_view target = fact.link()->string_view();
    if (!target.empty() && !seen.link) seen.link = link_target(path_).value_or("");
    if (target.empty() ? status(seen, Links::stop).is_link : seen.link != target) {
      return difference_at(path_, "changed as a symlink");
    }
  }
  const Status& now = status(seen, Links::follow);
  if (now.kind != fact.kind()) {
    if (now.kind == Kind::none) return difference_at(path_, "disappeared");
    if (fact.kind() == Kind::none) return Difference{path_, "", true};
    return difference_at(path_, "changed its type or mode");
  }
  // This looks again, since a watched directory's status is stale if only its mtime has been set.
  if (fact.modified() != 0 && fact.modified() != status_of(path_).stamp.modified_hash())
    return difference_at(path_, "was touched");
  if (!now.is_file() && !fact.listed()) return unless(now.error == fact.error(), "changed");

  if (!seen.digest && fact.listed()) {
    seen.digest = inspector_.listing(path_, now);
  } else if (!seen.digest) {
    if (auto content = inspector_.content(path_, now)) seen.digest = content->digest;
  }
  if (!seen.digest) return unless(errno == fact.error(), "cannot be read");
  if (fact.hash() != nullptr && *seen.digest == hash_cast<Digest>(*fact.hash()))
    return std::nullopt;
  looked_beyond_stamps_ = true;
  return unless(fact.origin() != nullptr && origin_of(stat_cache_, path_, *seen.digest) ==
                                                hash_cast<Digest>(*fact.origin()),
                "changed");
}

}  // namespace kiln::toolchain
