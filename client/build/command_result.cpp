#include "client/build/command_result.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/memory.hpp"
#include "schema/outputs.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/replay/debug_paths.hpp"
#include "toolchain/replay/depfile_expansion.hpp"
#include "toolchain/trace/file_origin.hpp"

namespace kiln::client {
namespace {

using schema::items;
using schema::OutputFormat;
using toolchain::expand;
using Paths = std::span<const std::string>;

using Replacements = std::map<std::string_view, std::string>;

Replacements debug_strings_for(const schema::Output& output, Paths paths) {
  Replacements strings;
  for (const schema::DebugString* each : items(output.debug_strings()))
    strings.emplace(schema::text(each->text()), expand(schema::text(each->pattern()), paths));
  return strings;
}

std::string with_debug_strings(std::string_view elf, const Replacements& strings) {
  auto rewritten =
      toolchain::rewrite_debug_paths(elf, [&](std::string_view text) -> std::optional<std::string> {
        const auto found = strings.find(text);
        return found == strings.end() ? std::nullopt : std::optional(found->second);
      });
  if (!rewritten) fail("cannot put this directory into a result's debugging information");
  return *std::move(rewritten);
}

/// Equal for the copies of one stored object that differ only in the working directory.
Digest origin_of_copy(std::string_view stored, const Replacements& strings, Paths paths) {
  const toolchain::PathBinding directory{paths[toolchain::cwd_placeholder],
                                         toolchain::placeholder_text(toolchain::cwd_placeholder)};
  Hasher hasher;
  hasher.field('b', stored);
  for (const auto& [then, now] : strings)
    hasher.field('s', toolchain::to_pattern(now, {&directory, 1}));
  return hasher.finish();
}

bool has_moved(const Replacements& strings) {
  return std::ranges::any_of(strings, [](auto& it) { return it.first != it.second; });
}

/// Puts the caller's paths into an ELF file that has just been built, or was built elsewhere.
void relocate(OutputFile& file, const Replacements& strings, Paths paths,
              toolchain::StatCache& stat_cache) {
  const bool moves = has_moved(strings);
  const Mapping stored = Mapping::of_frozen(file.bytes);
  const std::string moved = moves ? with_debug_strings(stored.bytes(), strings) : "";
  if (moves) file.bytes = make_sealed_file(moved);
  if (extension(file.path) != ".o") return;
  toolchain::remember_origin(stat_cache, file.path, Digest::of(moves ? moved : stored.bytes()),
                             origin_of_copy(stored.bytes(), strings, paths));
}

Fd expand_text(const Fd& file, OutputFormat format, Paths paths, toolchain::Family family) {
  const std::string pattern = read_all(file.reopen());
  return make_sealed_file(format == OutputFormat::depfile
                              ? toolchain::expand_depfile(pattern, paths, family)
                              : expand(pattern, paths));
}

}  // namespace

void CommandResult::read_report(const schema::Report& report, std::span<Fd> files,
                                const toolchain::Command& command, const toolchain::Plan& plan,
                                toolchain::StatCache& stat_cache) {
  needs_bare = report.redirect() == schema::Redirect::bare_compiler;
  if (needs_bare) reason = report.reason();
  status = report.status();
  signal = report.signal();
  // In place, only a run with portable paths leaves anything to do: its text names staged paths.
  has_run_as_it_is = has_run_in_place && !plan.request.fixed_names;
  if (!has_run_as_it_is) {
    out = expand(schema::text(report.out()), plan.paths);
    err = expand(schema::text(report.err()), plan.paths);
  }
  for (const schema::Output* output : items(report.outputs())) {
    const bool is_text = output->format() != OutputFormat::bytes;
    const Replacements strings = debug_strings_for(*output, plan.paths);
    // An output that is still in its own file may have a writer by now.
    if (has_run_as_it_is && output->file() < files.size() && !is_frozen(files[output->file()]))
      continue;
    const bool is_relocated = !strings.empty() && (has_run_in_place || has_moved(strings));
    const bool is_only_copied = command.from_launcher && !is_text && !is_relocated;
    OutputFile file{
        expand(schema::text(output->name()), plan.paths),
        is_only_copied ? take_output_to_copy(*output, files) : take_output(*output, files),
        output->executable(), output->effect(),
        output->mode() < 0 ? std::nullopt : std::optional<mode_t>(output->mode())};
    if (is_relocated) relocate(file, strings, plan.paths, stat_cache);
    if (is_text ? has_run_as_it_is : has_run_in_place) continue;
    if (is_text)
      file.bytes = expand_text(file.bytes, output->format(), plan.paths, command.compiler.family);
    outputs.push_back(std::move(file));
  }
}

}  // namespace kiln::client
