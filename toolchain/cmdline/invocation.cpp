#include "toolchain/cmdline/invocation.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "toolchain/cmdline/frameworks.hpp"
#include "toolchain/cmdline/response_files.hpp"
#include "toolchain/trace/file_inspector.hpp"

namespace kiln::toolchain {
namespace {

using Text = std::string_view;

// These are patterns for matches().

constexpr Text informational =
    "--version -V -v --help* -h -help --target-help -dumpversion -dumpfullversion -dumpmachine "
    "-dumpspecs -print-* --print-* --list-gpu-* -arch-ls -code-ls";

/// These print times or memory use, or run the program, so a stored report would be a false one.
constexpr Text reporting =
    "-time* --time* -Q -ftime-* -fmem-report* -fpre-ipa-mem-report -fpost-ipa-mem-report "
    "-fproc-stat-* -print-stats -save-stats* -bench -Wl,--stats -Wa,--statistics -run --run";

/// Kiln relays standard output through a pipe, on which a tool that opens it again could not seek.
bool names_descriptor(Text word) {
  return contains(word, "/dev/stdout") || contains(word, "/dev/stderr") ||
         contains(word, "/dev/fd/") || contains(word, "/proc/self/fd/");
}

}  // namespace

Invocation parse_invocation(const Compiler& compiler, std::vector<std::string> words) {
  const Expansion expansion = expand_response_files(std::move(words), compiler.family);
  if (expansion.excess != Reason::none) return {expansion.excess};
  const std::vector<Argument> arguments = parse_arguments(expansion.words, compiler.family);
  const std::vector<std::string> languages = languages_of(arguments);

  // To another program, "-" may mean standard output.
  const bool is_compiler = !compiler.wrapper || has_option(arguments, "-x* -E");
  Invocation invocation;
  std::vector<Text> inputs;
  std::vector<Text> sources;
  Text output;
  uint64_t input_bytes = 0;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [meaning, option, value, separate, lacks_value] = arguments[i];
    if (meaning == Meaning::output) output = value;
    if (meaning == Meaning::input) inputs.push_back(value);
    if (meaning == Meaning::input) input_bytes += status_of(value).stamp.size;
    // Only the stat cache knows an object's origin.
    invocation.has_small_inputs &=
        input_bytes < (128 << 10) && !(meaning == Meaning::input && extension(value) == ".o");
    if (!languages[i].empty()) sources.push_back(value);
    invocation.reads_standard_input |= (meaning == Meaning::input && value == "-" && is_compiler) ||
                                       (meaning != Meaning::output && value == "/dev/stdin");
  }
  if (inputs.empty() && output.empty() &&
      (has_option(arguments, informational) || (arguments.empty() && !compiler.wrapper))) {
    return {Reason::none};
  }
  // The launcher reads standard input before the compiler starts, so it must be sure that would.
  auto prints_and_exits = [](const Argument& it) {
    return it.option == "-###" || (it.option != "-v" && matches(it.option, informational));
  };
  if (invocation.reads_standard_input && std::ranges::any_of(arguments, prints_and_exits))
    return {Reason::none};
  if (has_option(arguments, reporting)) return {Reason::reports_on_itself};
  if (std::ranges::any_of(expansion.words,
                          [](Text word) { return contains(word, "-build-id=uuid"); }))
    return {Reason::reads_special_file};
  if (std::ranges::any_of(expansion.words, names_descriptor)) return {Reason::uses_descriptor};

  const Text subject = !sources.empty() ? sources[0] : !inputs.empty() ? inputs[0] : output;
  const Generated generated = sources.size() == 1 || inputs.size() == 1
                                  ? recognise_generated(subject, output, arguments)
                                  : Generated::no;
  if (generated != Generated::no) invocation.keying = PathKeying::portable;
  if (generated == Generated::with_random_name) {
    invocation.anonymous_source = subject;
  } else {
    invocation.subject = base_name(subject);
  }
  return invocation;
}

}  // namespace kiln::toolchain
