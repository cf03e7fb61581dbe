#include "toolchain/trace/script_variables.hpp"

#include <algorithm>
#include <cctype>
#include <functional>

#include "base/text.hpp"
#include "toolchain/cmdline/arguments.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

Text take_word(Text& text) {
  const Text word(text.begin(), std::ranges::find_if_not(text, is_word_character));
  text.remove_prefix(word.size());
  return word;
}

void skip(Text& text, Text characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// Calls `visit` with each identifier and the text after it, for as long as that gives true.
bool all_words(Text text, const std::function<bool(Text word, Text after)>& visit) {
  while (!text.empty()) {
    const Text word = take_word(text);
    if (word.empty()) text.remove_prefix(1);
    if (!word.empty() && !visit(word, text)) return false;
  }
  return true;
}

/// Drops the lines that are only a comment. Those with a `$` stay, since they may be in a string.
std::string without_comments(Text script) {
  std::string text;
  for (const Text line : split(script, "\n")) {
    if (!trim(line).starts_with('#') || contains(line, "$")) text.append(line).push_back('\n');
  }
  return text;
}

/// Whether a shell's built-in command, with `after` as its arguments, lists variables or takes the
/// name of one from a value.
bool lists_variables(Text command, Text after) {
  if (command == "compgen") return true;
  if (!matches(command, "set export declare typeset readonly local")) return false;
  const std::vector<Text> words =
      split(trim(after.substr(0, after.find_first_of("\n;|&>)`#"))), " \t");
  if (command == "set") return words.front().empty();
  auto is_option = [](Text word) { return word.empty() || word.starts_with('-'); };
  auto is_indirect = [](Text word) {
    return (word.starts_with('-') && word.find_first_of("np") != Text::npos);
  };
  return std::ranges::all_of(words, is_option) || std::ranges::any_of(words, is_indirect);
}

/// Whether the script hides a `$` from the first reading, and does not write a whole name after it.
bool builds_expansion(Text script) {
  for (size_t at = 1; (at = script.find('$', at)) != Text::npos; ++at) {
    if (Text("\\'\"").find(script[at - 1]) == Text::npos) continue;
    Text rest = script.substr(at + 1);
    const bool is_expanded = script[at - 1] == '"' && !rest.starts_with('"');
    skip(rest, "\\{#");
    const Text name = take_word(rest);
    const Text next = rest.substr(0, 2);
    const bool goes_on = next.starts_with('$') || next.starts_with('`') || next == "'$" ||
                         next == "\"$" || next == "'\"";
    if (!is_expanded && (goes_on || (name.empty() && rest.find_first_of("'\"") == 0))) return true;
  }
  return false;
}

/// Whether the script has `${!name}`. With a subscript, that only gives an array's indices.
bool has_indirection(Text script) {
  for (size_t at = 0; (at = script.find("${!", at)) != Text::npos;) {
    Text rest = script.substr(at += 3);
    take_word(rest);
    if (!rest.starts_with("[@]") && !rest.starts_with("[*]")) return true;
  }
  return false;
}

/// The name in `["NAME"]`, `{NAME}` and the like, if `text` begins with one of `openings` and that.
std::optional<Text> literal_name(Text text, Text openings, bool needs_quotes) {
  const auto all = split(openings, " ");
  const auto opening = std::ranges::find_if(all, [&](Text it) { return text.starts_with(it); });
  if (opening == all.end()) return std::nullopt;
  text.remove_prefix(opening->size());
  skip(text, " \t\n");
  if (needs_quotes && text.find_first_of("'\"") != 0) return std::nullopt;
  skip(text, "'\"");
  const Text name = take_word(text);
  skip(text, "'\" \t\n");
  return !name.empty() && text.find_first_of(",)]}") == 0 ? std::optional(name) : std::nullopt;
}

std::optional<VariableNames> variables_by_look_up(Text text, Text mappings, Text openings,
                                                  bool needs_quotes) {
  VariableNames names;
  const bool are_literal = all_words(text, [&](Text word, Text after) {
    if (!matches(word, mappings)) return true;
    const auto name = literal_name(after, openings, needs_quotes);
    if (name) names.emplace(*name);
    return name.has_value();
  });
  return are_literal ? std::optional(names) : std::nullopt;
}

}  // namespace

VariableNames words_in(std::string_view text) {
  VariableNames words;
  all_words(text, [&](Text word, Text) { return words.emplace(word), true; });
  return words;
}

bool names_user_entry(std::string_view text) {
  const std::string script = replace_all(without_comments(text), " =~ ", " ");
  for (size_t at = 0; (at = script.find('~', at)) != Text::npos; ++at) {
    if (at == 0 || (!is_word_character(script[at - 1]) && script[at - 1] != '/')) return true;
  }
  return contains(script, "@P}") ||
         !all_words(script, [](Text word, Text) { return !matches(word, "BASH PS4 SHELL"); });
}

std::optional<VariableNames> commands_in_shell(std::string_view text) {
  const std::string script = without_comments(text);
  if (script.find_first_of(";|&`") != Text::npos || contains(script, "$(") ||
      contains(script, "<(") || contains(script, ">(") || contains(script, "${ ")) {
    return std::nullopt;
  }
  VariableNames commands;
  for (const Text line : split(script, "\n")) {
    const Text word = split(trim(line), " \t").front();
    const bool is_quoted = word.size() > 1 && word.starts_with('"') && word.ends_with('"');
    const Text name = is_quoted ? word.substr(1, word.size() - 2) : word;
    // No function has a slash in its name, and a quoted variable cannot split the word.
    auto is_plain = [&](char letter) {
      return is_word_character(letter) || contains("+-./", Text(&letter, 1)) ||
             (letter == '$' && is_quoted && contains(name, "/"));
    };
    // These are followed by a command, or run one later.
    constexpr Text takes_command =
        ". alias builtin case command coproc eval fc for function if jobs mapfile readarray select "
        "source time trap until while";
    if (trim(trim(line).substr(word.size())).starts_with('(')) return std::nullopt;  // A function.
    if (!std::ranges::all_of(name, is_plain) || matches(name, takes_command)) return std::nullopt;
    if (!name.empty() && !contains(name, "/")) commands.emplace(name);
  }
  return commands;
}

std::optional<VariableNames> variables_in_shell(std::string_view text) {
  const std::string script = without_comments(text);
  const bool is_plain = all_words(script, [&](Text word, Text after) {
    const bool is_command =
        word.data() == script.data() || Text(" \t\n;&|(`'\"").find(word.data()[-1]) != Text::npos;
    if (!is_command || after.find_first_of(" \t\n;|&>)`") != 0) return true;
    if (word != "eval") return !lists_variables(word, after);
    const Text line = after.substr(0, after.find('\n'));
    return !contains(line, "$(") && !contains(line, "`") && !builds_expansion(script);
  });
  if (!is_plain || has_indirection(script) || contains(script, "$($")) return std::nullopt;

  // Arithmetic and some tests name a variable without a `$`.
  const bool has_bare_names = contains(script, "((") || contains(script, "[[") ||
                              contains(script, "let ") || contains(script, " -v ") ||
                              contains(script, "ifdef") || contains(script, "ifndef");
  VariableNames names = has_bare_names ? words_in(script) : VariableNames();
  for (size_t at = 0; (at = script.find('$', at)) != Text::npos;) {
    Text rest = Text(script).substr(++at);
    skip(rest, "\\{(#");
    if (const Text name = take_word(rest); !name.empty()) names.emplace(name);
  }
  if (contains(script, "~") || words_in(script).contains("cd")) names.insert({"HOME", "CDPATH"});
  if (contains(script, "cd -")) names.emplace("OLDPWD");
  return names;
}

std::optional<VariableNames> variables_in_python(std::string_view text) {
  // setuptools has every Python run this line as it starts.
  const std::string script =
      replace_all(text, "var = 'SETUPTOOLS_USE_DISTUTILS'; enabled = os.environ.get(var,",
                  "os.environ.get('SETUPTOOLS_USE_DISTUTILS',");
  return variables_by_look_up(script, "environ environb getenv getenvb expandvars",
                              "[ ( .get( .pop( .setdefault(", true);
}

std::optional<VariableNames> variables_in_perl(std::string_view text) {
  return variables_by_look_up(text, "ENV Env getenv", "{", false);
}

}  // namespace kiln::toolchain
