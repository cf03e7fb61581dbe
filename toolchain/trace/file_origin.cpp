#include "toolchain/trace/file_origin.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/frameworks.hpp"

namespace kiln::toolchain {
namespace {

/// The stat cache files its answers under stamps, so this makes one of a digest.
Stamp stamp_for(const std::string& path, const Digest& content) {
  const Digest name = Hasher()
                          .field('d', working_directory())
                          .field('p', normalize_path(absolute_path(path)))
                          .field('c', content)
                          .finish();
  std::array<uint64_t, 4> words{};
  std::memcpy(words.data(), name.bytes.data(), sizeof words);
  return {words[0], words[1], words[2], words[3]};
}

bool begins_as_generated(const std::string& path) {
  std::array<char, 256> head{};
  const Fd file = try_open(path, O_RDONLY);
  return file && read(file.get(), head.data(), head.size() - 1) > 0 &&
         has_generators_comment(head.data());
}

}  // namespace

void remember_origin(StatCache& stat_cache, const std::string& path, const Digest& content,
                     const Digest& origin) {
  if (stat_cache.has_table())
    stat_cache.remember(stamp_for(path, content), origin_question, {origin});
}

std::optional<Digest> origin_of(StatCache& stat_cache, const std::string& path,
                                const Digest& content) {
  const bool is_source = extension(path) == ".c" || extension(path) == ".cpp";
  if (is_source && !begins_as_generated(path)) return std::nullopt;
  if (const auto known = stat_cache.recall(stamp_for(path, content), origin_question))
    return known->digest;
  const std::string text = is_source ? try_read_file(path).value_or("") : "";
  const auto origin = Digest::of(text) == content ? origin_of_source(text) : std::nullopt;
  if (origin) remember_origin(stat_cache, path, content, *origin);
  return origin;
}

bool is_keyed_by_origin(std::string_view path, schema::Family family) {
  return extension(path) == ".o" ||
         (family == schema::Family::gcc && matches(extension(path), ".c .cpp"));
}

std::optional<Digest> origin_of_source(std::string_view text) {
  const std::string_view comment = varying_comment_of(text);
  if (comment.empty()) return std::nullopt;
  return Hasher()
      .field('l', concat(std::ranges::count(comment, '\n')))
      .field('t', text.substr(comment.size()))
      .finish();
}

}  // namespace kiln::toolchain
