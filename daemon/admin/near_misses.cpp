#include "daemon/admin/near_misses.hpp"

#include <algorithm>

#include "daemon/core/finished_build.hpp"
#include "schema/codec.hpp"
#include "toolchain/explain/source_diff.hpp"

namespace kiln::daemon {
namespace {

constexpr size_t max_misses = 100;
constexpr size_t max_requests = 2000;
constexpr size_t max_source_bytes = size_t{16} << 20;
constexpr double least_similarity = 0.5;

struct Source {
  cache::Use use;
  std::string name;
  std::string text;
  toolchain::LineSet lines;
};

/// The entry's first source, if it kept one.
std::optional<Source> load_source(const cache::Store& store, uid_t user, const cache::Use& use) {
  const auto entry = store.get(use.id);
  const auto bytes =
      entry && entry->owner == user ? store.blobs().read(entry->recipe) : std::nullopt;
  if (!bytes) return std::nullopt;
  const auto& recipe = schema::view<schema::Recipe>(*bytes, "recipe");
  for (const auto* kept : schema::items(recipe.sources())) {
    const std::string_view text = schema::text(kept);
    if (text.empty()) continue;
    const auto* action = recipe.action();
    return Source{use, action != nullptr ? short_text(schema::text(action->label())) : "",
                  std::string(text), toolchain::LineSet(text)};
  }
  return std::nullopt;
}

/// In a tie, the latest.
const Source* most_like(const Source& own, std::span<const Source> others) {
  const Source* nearest = nullptr;
  double most = 0;
  for (const Source& other : others) {
    if (other.use.time > own.use.time || other.text == own.text) continue;
    const double similarity = own.lines.similarity_to(other.lines);
    if (similarity <= most) continue;
    most = similarity;
    nearest = &other;
  }
  return most >= least_similarity ? nearest : nullptr;
}

}  // namespace

std::vector<schema::NearMissT> find_near_misses(const cache::Store& store, uid_t user,
                                                std::span<const cache::Use> misses,
                                                std::span<const cache::Use> requests) {
  if (misses.empty()) return {};
  std::vector<Source> sources;
  size_t bytes = 0;
  for (const cache::Use& request : requests) {
    if (bytes > max_source_bytes || sources.size() == max_requests) break;
    auto source =
        request.time <= misses.front().time ? load_source(store, user, request) : std::nullopt;
    if (!source) continue;
    bytes += source->text.size();
    sources.push_back(*std::move(source));
  }

  std::vector<schema::NearMissT> rows;
  for (const cache::Use& miss : misses.first(std::min(misses.size(), max_misses))) {
    const auto own = load_source(store, user, miss);
    const Source* nearest = own ? most_like(*own, sources) : nullptr;
    const auto difference =
        nearest != nullptr ? toolchain::first_difference(nearest->text, own->text) : std::nullopt;
    if (!difference) continue;
    schema::NearMissT& row = rows.emplace_back();
    row.id = miss.id.name();
    row.earlier = nearest->use.id.name();
    row.name = nearest->name;
    row.line = difference->line;
    row.before = difference->before.value_or("");
    row.now = difference->now.value_or("");
    row.was_absent = !difference->before;
    row.is_absent = !difference->now;
  }
  return rows;
}

}  // namespace kiln::daemon
