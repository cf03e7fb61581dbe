#include "toolchain/replay/depfile_expansion.hpp"

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "toolchain/key/placeholders.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

struct Rule {
  std::vector<Text> targets;
  std::vector<Text> prerequisites;
};

std::string escaped(Text path) {
  return replace_all(replace_all(replace_all(path, "$", "$$"), "#", "\\#"), " ", "\\ ");
}

size_t unescaped_size(Text name) {
  return replace_all(replace_all(replace_all(name, "$$", "$"), "\\#", "#"), "\\ ", " ").size();
}

Text without_leading_dots(Text name) {
  while (name.starts_with("./"))
    name.remove_prefix(std::min(name.find_first_not_of('/', 1), name.size()));
  return name;
}

/// Takes the first rule off the front of `text`.
Rule take_rule(Text& text) {
  Rule rule;
  bool in_targets = true;
  while (!text.empty() && text[0] != '\n') {
    if (text[0] == ' ' || text.starts_with("\\\n")) {
      text.remove_prefix(text[0] == ' ' ? 1 : 2);
      continue;
    }
    size_t length = 0;
    while (length < text.size() && text[length] != ' ' && text[length] != '\n') {
      length += text.substr(length).starts_with("\\ ") ? 2 : 1;
    }
    Text name = text.substr(0, length);
    text.remove_prefix(length);
    const bool last_target = in_targets && name.ends_with(':');
    if (last_target) name.remove_suffix(1);
    (in_targets ? rule.targets : rule.prerequisites).push_back(name);
    in_targets = in_targets && !last_target;
  }
  return rule;
}

/// Lays out a rule as GCC does, or as Clang does.
std::string write_rule(const Rule& rule, bool as_clang) {
  const size_t width = as_clang ? 73 : 72;
  const Text indent = as_clang ? "  " : " ";
  std::string text;
  size_t column = 0;
  auto add = [&](Text name) {
    if (column != 0) {
      const bool wraps = column + name.size() > width;
      text += wraps ? concat(" \\\n", indent) : " ";
      column = wraps ? indent.size() : column + 1;
    }
    text += name;
    column += name.size();
  };
  // Clang counts a prerequisite by its unescaped size, and with the space before it.
  auto add_clang_prerequisite = [&](Text name) {
    const size_t size = unescaped_size(name) + 1;
    const bool wraps = column + size > width;
    text += concat(wraps ? " \\\n  " : " ", name);
    column = (wraps ? indent.size() : column) + size;
  };
  for (Text name : rule.targets) add(as_clang ? name : without_leading_dots(name));
  text += ':';
  ++column;
  for (Text name : rule.prerequisites) {
    name = without_leading_dots(name);
    as_clang ? add_clang_prerequisite(name) : add(name);
  }
  return text;
}

}  // namespace

std::string expand_depfile(std::string_view pattern, std::span<const std::string> paths,
                           Family family) {
  std::vector<std::string> escaped_paths(paths.size());
  std::ranges::transform(paths, escaped_paths.begin(), escaped);
  const std::string expanded = expand(pattern, escaped_paths);
  Text rest = expanded;
  std::string text = write_rule(take_rule(rest), family == Family::clang);
  // With -MP, an empty rule for each header follows.
  for (Text line : split(rest.substr(std::min<size_t>(1, rest.size())), "\n")) {
    text += concat('\n', without_leading_dots(line));
  }
  return text;
}

}  // namespace kiln::toolchain
