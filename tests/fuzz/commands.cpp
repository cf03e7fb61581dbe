// A compiler's command line and its response files, through to a request and a job.
//
// The first byte chooses the compiler. A word on each line follows, and then after each | the text
// of one of the files a, b and c. No path leads out of the working directory, for which ^ stands.

#include "base/files.hpp"
#include "base/text.hpp"
#include "fuzz/support.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/invocation.hpp"
#include "toolchain/cmdline/response_files.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/key/plan.hpp"

namespace kiln::fuzz {
namespace {

using namespace toolchain;
using Words = std::vector<std::string>;

std::string confined(std::string_view text) {
  const std::string relative =
      replace_all(replace_all(text, std::string_view("\0", 1), ""), "/", "d/");
  return replace_all(relative, "^", scratch());
}

void check_plan(const Command& command, PathKeying keying) {
  StatCache stat_cache;
  FileInspector inspector(stat_cache);
  const Plan plan = make_plan(command, keying, inspector);
  make_job(command, plan);
  Words again;
  for (const std::string& pattern : std::span(plan.request.arguments).subspan(1))
    again.push_back(expand(pattern, plan.paths));
  const Words words = command.compiler.wrapper
                          ? command.words
                          : expand_response_files(command.words, command.compiler.family).words;
  expect(again.size() >= words.size(), "the key has every word");
  again.resize(words.size());
  expect(keying != PathKeying::exact || again == words,
         "an exact request stands for its very command");
}

}  // namespace

void try_input(std::string_view input) {
  static const auto environment = std::make_shared<Environment>();
  if (input.empty() || contains(input, "native")) return;  // That would ask the GPU's driver.
  const std::string text = confined(input.substr(1));
  auto sections = split(text, "|");
  sections.resize(4);
  make_directories(scratch() + "/d");
  for (const char* source : {"k.c", "k.cu", "d/k.cpp", "tmp12345678.c", "k.o"})
    replace_file(source, "int x;\n", 0600);
  for (size_t i = 0; i < 3; ++i) replace_file(std::string(1, "abc"[i]), sections[i + 1], 0600);

  const auto lines = split(sections[0], "\n");
  const Words words(lines.begin(), lines.end());
  const Compiler compiler{"cc", "/usr/bin/cc", static_cast<Family>(input[0] & 3),
                          (input[0] & 4) != 0};
  Words again;
  for (const Argument& argument : parse_arguments(words, compiler.family))
    argument.write(again, argument.value);
  expect(again == words, "arguments are written as they were read");

  const Invocation invocation = parse_invocation(compiler, words);
  const Command command{.signature = "",
                        .compiler = compiler,
                        .words = words,
                        .environment = environment,
                        .from_launcher = !invocation.bypass};
  for (const PathKeying keying : {PathKeying::exact, PathKeying::movable, PathKeying::portable})
    check_plan(command, keying);
}

}  // namespace kiln::fuzz
