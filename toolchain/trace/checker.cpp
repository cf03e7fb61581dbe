#include "toolchain/trace/checker.hpp"

#include <vector>

#include "base/files.hpp"
#include "base/text.hpp"
#include "schema/codec.hpp"
#include "toolchain/compiler.hpp"
#include "toolchain/places.hpp"
#include "toolchain/trace/likeness.hpp"

namespace kiln::toolchain {
namespace {

using schema::hash_cast;

/// The first fact that is not as like the others as it was.
std::optional<uint32_t> changed_likeness(const schema::Trace& trace,
                                         std::span<const Stamp* const> stamps) {
  std::vector<Peer> peers;
  peers.reserve(trace.likenesses()->size());
  for (const schema::Likeness* likeness : *trace.likenesses()) {
    if (likeness->fact() >= stamps.size()) schema::reject("trace");
    const schema::Fact& fact = *trace.facts()->Get(likeness->fact());
    const bool has_content = fact.hash() != nullptr && !fact.listed();
    peers.push_back({likeness->fact(), *stamps[likeness->fact()],
                     has_content ? hash_cast<Digest>(*fact.hash()).prefix() : 0});
  }
  uint32_t index = 0;
  for (const schema::Likeness& now : find_likenesses(peers)) {
    const schema::Likeness& then = *trace.likenesses()->Get(index++);
    if (now.same_file() != then.same_file() || now.same_age() != then.same_age()) return now.fact();
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> Checker::difference(const schema::Trace& trace,
                                               std::span<const std::string> paths) {
  if (trace.terminal() != nullptr && trace.terminal()->string_view() != terminal_) {
    return "its diagnostics were for another kind of terminal";
  }
  std::vector<const Stamp*> stamps;
  stamps.reserve(trace.facts()->size());
  for (const schema::Fact* fact : *trace.facts()) {
    Seen& seen = visit(fact->path()->string_view(), paths);
    if (const char* change = compare(*fact, seen)) return concat(path_, ' ', change);
    stamps.push_back(&status(seen, Links::follow).stamp);
  }
  for (const schema::Absences* absences : *trace.absences()) {
    if (!are_absent(*absences, visit(absences->directory()->string_view(), paths))) {
      return path_ + " appeared";
    }
  }
  if (auto fact = changed_likeness(trace, stamps)) {
    return expand(trace.facts()->Get(*fact)->path()->string_view(), paths) +
           " became, or ceased to be, the twin of another path";
  }
  if (hash_cast<Digest>(*trace.search_path()) != Digest::of(search_path_)) {
    looked_beyond_stamps_ = true;
    for (const schema::Program* program : *trace.programs()) {
      const auto found = find_program(program->name()->string_view(), search_path_);
      if ((found ? tidy_path(*found) : "") != program->path()->string_view()) {
        return concat("PATH leads to another ", program->name()->string_view());
      }
    }
  }
  return std::nullopt;
}

bool Checker::look_again() {
  bool same = !std::exchange(looked_beyond_stamps_, false);
  same &= !inspector_.has_examined();
  auto update = [&](auto& known, auto now) { same &= std::exchange(*known, now) == now; };
  for (auto& [path, seen] : seen_) {
    if (seen.itself) update(seen.itself, status_of(path.c_str(), Links::stop));
    if (seen.followed) update(seen.followed, status_of(path.c_str(), Links::follow));
    if (seen.link) update(seen.link, link_target(std::string(path)).value_or(""));
    seen.digest.reset();
  }
  return same;
}

Checker::Seen& Checker::visit(std::string_view pattern, std::span<const std::string> paths) {
  if (pattern.starts_with('\0')) {
    used_places_ = true;
    path_ = expand(pattern, paths);
  } else {
    path_.assign(pattern);
  }
  return seen_[std::pmr::string(path_, &memory_)];
}

const Status& Checker::status(Seen& seen, Links links) {
  if (links == Links::follow && seen.itself && !seen.itself->is_link) return *seen.itself;
  std::optional<Status>& known = links == Links::follow ? seen.followed : seen.itself;
  if (!known) known = status_of(path_, links);
  return *known;
}

const char* Checker::compare(const schema::Fact& fact, Seen& seen) {
  if (fact.link() != nullptr) {
    const std::string_view target = fact.link()->string_view();
    if (!target.empty() && !seen.link) seen.link = link_target(path_).value_or("");
    if (target.empty() ? status(seen, Links::stop).is_link : seen.link != target) {
      return "changed as a symlink";
    }
  }
  const Status& now = status(seen, Links::follow);
  if (now.kind != fact.kind()) {
    if (now.kind == Kind::none) return "disappeared";
    return fact.kind() == Kind::none ? "appeared" : "changed its type or mode";
  }
  if (fact.modified() != 0 && fact.modified() != now.stamp.modified_second()) return "was touched";
  if (!now.is_file() && !fact.listed()) return now.error == fact.error() ? nullptr : "changed";

  if (!seen.digest && fact.listed()) {
    seen.digest = inspector_.listing(path_, now);
  } else if (!seen.digest) {
    if (auto content = inspector_.content(path_, now)) seen.digest = content->digest;
  }
  if (!seen.digest) return errno == fact.error() ? nullptr : "cannot be read";
  const bool same = fact.hash() != nullptr && *seen.digest == hash_cast<Digest>(*fact.hash());
  return same ? nullptr : "changed";
}

bool Checker::are_absent(const schema::Absences& absences, Seen& directory) {
  if (inspector_.lacks_all(path_, status(directory, Links::follow), absences)) return true;
  looked_beyond_stamps_ = true;
  const size_t length = path_.append("/").size();
  for (const flatbuffers::String* path : *absences.paths()) {
    path_.replace(length, std::string::npos, path->string_view());
    if (status_of(path_, Links::stop).error != ENOENT) return false;
  }
  return true;
}

}  // namespace kiln::toolchain
