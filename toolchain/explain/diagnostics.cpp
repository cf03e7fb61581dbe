#include "toolchain/explain/diagnostics.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/files.hpp"
#include "base/text.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

constexpr size_t context_lines = 2;
constexpr size_t max_source_width = 160;
constexpr size_t max_message_width = 500;

struct Location {
  std::string path;
  size_t line;
};

bool contains_any(Text text, std::initializer_list<Text> parts) {
  return std::ranges::any_of(parts, [&](Text part) { return contains(text, part); });
}

std::string without_colours(Text log) {
  std::string text;
  for (size_t at = 0; (at = log.find("\x1b[")) != Text::npos;) {
    text += log.substr(0, at);
    log.remove_prefix(std::min(log.find_first_not_of("0123456789;", at + 2), log.size() - 1) + 1);
  }
  return text.append(log);
}

std::string clipped(Text line, size_t width) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  const Text start = first_characters(line, width);
  return concat(start, start.size() < line.size() ? "..." : "");
}

/// "PATH:LINE:" as GCC and Clang write it, or "PATH(LINE):" as CUDA's front end does.
std::optional<Location> location_of(Text line) {
  for (size_t at = 0; (at = line.find_first_of(":(", at + 1)) != Text::npos;) {
    size_t number = 0;
    auto [end, error] = std::from_chars(line.begin() + at + 1, line.end(), number);
    if (error == std::errc() && Text(end, line.end()).starts_with(line[at] == '(' ? "):" : ":")) {
      return Location{std::string(line.substr(0, at)), number};
    }
  }
  return std::nullopt;
}

bool lacks_pic(Text line) { return contains(line, " reloc") && contains(line, "-fPIC"); }

bool is_error(Text line) {
  // Quoted source is indented, and the driver's closing line only repeats that a tool failed.
  if (line.starts_with(' ') ||
      contains_any(line, {"ld returned", "linker command failed", "final link failed"})) {
    return false;
  }
  const Text before_others = line.substr(0, std::min(line.find(": warning"), line.find(": note:")));
  return lacks_pic(line) ||
         contains_any(before_others, {": error", " error:", " error   :", " fatal   :", ": Error:",
                                      ": cannot find", ": cannot open", "undefined reference to",
                                      "multiple definition of"}) ||
         line.starts_with("error:");
}

std::string excerpt(const Location& location, const SourceReader& read_source) {
  const auto source = read_source(location.path);
  if (!source) return "";
  auto lines = split(*source, "\n");
  if (lines.back().empty()) lines.pop_back();
  if (location.line == 0 || location.line > lines.size()) return "";
  const size_t last = std::min(location.line + context_lines, lines.size());
  std::string text;
  for (size_t line = location.line - std::min(context_lines, location.line - 1); line <= last;
       ++line) {
    const std::string padding(concat(last).size() - concat(line).size(), ' ');
    text += concat(line == location.line ? "\n> " : "\n  ", padding, line, " | ",
                   clipped(lines[line - 1], max_source_width));
  }
  return text;
}

/// GNU ld and gold name the object before the relocation, and LLD on the lines after it.
std::string pic_remedy(std::span<const Text> lines) {
  for (Text line : lines.first(std::min<size_t>(lines.size(), 4))) {
    for (Text field : split(line, ":")) {
      const size_t member = field.find(".a(");
      if (member == Text::npos && !field.ends_with(".o")) continue;
      Text file = trim(member == Text::npos ? field : field.substr(0, member + 2));
      if (file.starts_with(">>>")) file.remove_prefix(file.rfind(' ') + 1);
      return concat(file, " was built without -fPIC, so it cannot go into a shared module. ",
                    "Rebuild ", base_name(file), " with -fPIC, or link a shared library instead.");
    }
  }
  return "";
}

/// For an error inside a header: the line of the caller's own source that led to it.
std::string instantiation(std::span<const Text> lines, Text main_source,
                          const SourceReader& read_source) {
  for (Text line : lines) {
    if (!contains_any(line, {"required from here", "requested here"})) continue;
    if (auto location = location_of(line); location && location->path == main_source) {
      return concat("\nrequired from ", main_source, ':', location->line, ':',
                    excerpt(*location, read_source));
    }
  }
  return "";
}

/// The tools' messages about their own run. Quoted source, lines above a caret and messages about a
/// source line can hold the caller's text, so they are left out, except fatal and internal errors.
std::vector<Text> messages_about_run(Text log) {
  const auto lines = split(log, "\n");
  std::vector<Text> messages;
  for (size_t i = 0; i < lines.size(); ++i) {
    Text line = lines[i];
    if (line.starts_with(' ') ||
        (i + 1 < lines.size() && trim(lines[i + 1]).find_first_of("^~") == 0)) {
      continue;
    }
    if (const auto location = location_of(line)) {
      line.remove_prefix(location->path.size());
      line.remove_prefix(std::min(line.find_first_not_of(":()0123456789 "), line.size()));
      if (!line.starts_with("fatal error: ") && !line.starts_with("internal compiler error: "))
        continue;
    }
    messages.push_back(trim(line));
  }
  return messages;
}

/// Whether a message ends with one of `causes` as a field of its own, as `perror` writes it.
bool ends_with_cause(Text message, std::initializer_list<Text> causes) {
  if (message.ends_with('\'')) message.remove_suffix(1);  // The assembler quotes it.
  return std::ranges::any_of(causes, [&](Text cause) {
    if (!message.ends_with(cause)) return false;
    const Text before = message.substr(0, message.size() - cause.size());
    return before.empty() || before.ends_with(": ") || before.ends_with(": '");
  });
}

bool reports_machine_failure(Text message) {
  const Text after_tool = trim(message.substr(message.find(": ") + 1));
  auto opens_with = [&](std::initializer_list<Text> openings) {
    return std::ranges::any_of(openings, [&](Text each) { return after_tool.starts_with(each); });
  };
  return ends_with_cause(message, {"No space left on device", "Disk quota exceeded",
                                   "File too large", "Input/output error", "Stale file handle",
                                   "Too many open files", "Too many open files in system",
                                   "Resource temporarily unavailable", "Interrupted system call",
                                   "Cannot allocate memory", "memory exhausted", "out of memory",
                                   "Out of memory", "Memory allocation failure", "Cannot fork"}) ||
         message.starts_with("internal compiler error: ") ||
         opens_with({"internal compiler error: ", "out of memory allocating ", "'cicc' died ",
                     "'ptxas' died ", "Could not open output file ", "fatal error: Killed signal ",
                     "fatal error: ld terminated with signal ",
                     "error: unable to execute command: Killed"});
}

}  // namespace

std::string summarise_errors(std::string_view log, std::string_view main_source,
                             const SourceReader& read_source) {
  const std::string plain = without_colours(log);
  const auto lines = split(trim(plain), "\n");
  const auto first = std::ranges::find_if(lines, is_error);
  if (first == lines.end()) {  // An unknown tool or language: show the log's last lines.
    std::vector<std::string> last;
    for (Text line : std::span(lines).last(std::min<size_t>(lines.size(), 5))) {
      last.push_back(clipped(line, max_message_width));
    }
    return join(last, "\n");
  }

  std::string summary = clipped(*first, max_message_width);
  if (lacks_pic(*first)) {
    std::string remedy = pic_remedy({first, lines.end()});
    if (!remedy.empty()) summary = concat(remedy, '\n', summary);
  } else if (auto location = location_of(*first)) {
    summary += excerpt(*location, read_source);
    if (location->path != main_source) summary += instantiation(lines, main_source, read_source);
  }
  if (auto others = std::count_if(first + 1, lines.end(), is_error); others > 0) {
    summary += concat('\n', others, others == 1 ? " more error follows." : " more errors follow.");
  }
  return summary;
}

bool is_machine_failure(std::string_view log) {
  return std::ranges::any_of(messages_about_run(without_colours(log)), reports_machine_failure);
}

bool says_command_too_long(std::string_view log) {
  // GCC names the call that failed, and gives the cause in the caller's language.
  return std::ranges::any_of(messages_about_run(without_colours(log)), [](Text message) {
    return ends_with_cause(message, {"Argument list too long"}) ||
           contains_any(message, {": execv: ", ": posix_spawn: "});
  });
}

}  // namespace kiln::toolchain
