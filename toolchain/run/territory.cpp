#include "toolchain/run/territory.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

bool is_path_character(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("/._-+").find(letter) != std::string_view::npos;
}

}  // namespace

Territory::Territory(const Stage& stage) : scratch_(stage.scratch()) {
  const schema::JobT& job = stage.job();
  for (const std::string& anchor : job.anchors) add_anchor(anchor);
  for (size_t place = 0; place < job.paths.size(); ++place) {
    if (place != working_place && job.request->places[place]->role != schema::Role::directory) {
      continue;
    }
    const auto real = real_path(job.paths[place]);
    if (real && *real != "/") places_.push_back({*real, place});
  }
}

void Territory::add_anchor(const std::string& directory) {
  for (const std::string& anchor : {directory, real_path(directory).value_or(directory)}) {
    if (anchor.size() > 1 && std::ranges::find(anchors_, anchor) == anchors_.end()) {
      anchors_.push_back(anchor);
    }
  }
}

size_t Territory::anchor_depth(std::string_view path) const {
  size_t depth = 0;
  for (const std::string& anchor : anchors_) {
    if (is_within(path, anchor)) depth = std::max(depth, anchor.size());
  }
  return depth;
}

const Spelling* Territory::place_of(std::string_view path) const {
  const Spelling* deepest = nullptr;
  for (const Spelling& place : places_) {
    if (is_within(path, place.path) && (!deepest || place.path.size() >= deepest->path.size())) {
      deepest = &place;
    }
  }
  return deepest;
}

bool Territory::is_anchored(std::string_view path) const {
  const Spelling* place = place_of(path);
  return anchor_depth(path) > (place != nullptr ? place->path.size() : 0);
}

bool Territory::leads_to_place(std::string_view directory) const {
  if (std::ranges::find(anchors_, directory) != anchors_.end()) return false;
  return is_within(scratch_, directory) || std::ranges::any_of(places_, [&](const Spelling& place) {
           return is_within(place.path, directory);
         });
}

std::string Territory::pattern_of(const std::string& path) const {
  const Spelling* place = place_of(path);
  if (place == nullptr) return path;
  const std::string rest = path.substr(place->path.size());
  return place->place == working_place ? tidy_path("." + rest) : mark(place->place) + rest;
}

bool Territory::shows_in(std::string_view bytes) const {
  for (const Spelling& place : places_) {
    const std::string& real = place.path;
    for (const char* at = bytes.begin(); at != bytes.end(); ++at) {
      at = static_cast<const char*>(memmem(at, bytes.end() - at, real.data(), real.size()));
      if (at == nullptr) break;
      const char* end = std::find_if_not(at + real.size(), bytes.end(), is_path_character);
      const std::string_view path(at, end);
      if (!is_within(path, real) || anchor_depth(path) >= real.size()) continue;
      // It may also be the tail of a path that is not the caller's, as /lib is of /usr/lib.
      const char* start = at;
      while (start != bytes.begin() && is_path_character(start[-1])) --start;
      const std::string_view whole(std::find(start, at, '/'), end);
      const bool is_another = is_within(whole, fixed_root) || is_within(whole, scratch_) ||
                              (whole != path && anchor_depth(whole) > 0);
      if (!is_another) return true;
    }
  }
  return false;
}

}  // namespace kiln::toolchain
