// The parsers: command lines, response files, patterns and logs.

#include "base/text.hpp"

#include <random>

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"
#include "toolchain/cmdline/arguments.hpp"
#include "toolchain/cmdline/response_files.hpp"
#include "toolchain/explain/diagnostics.hpp"
#include "toolchain/key/placeholders.hpp"
#include "toolchain/trace/time_macros.hpp"

namespace kiln::toolchain {
namespace {

using Words = std::vector<std::string>;

/// The values that have `meaning`; and checks that the words come back unchanged.
Words values(const std::string& line, Family family, Meaning meaning) {
  const Words words = split_response_file(line);
  Words found;
  Words rewritten;
  for (const Argument& argument : parse_arguments(words, family)) {
    if (argument.meaning == meaning) found.push_back(argument.value);
    argument.write(rewritten, argument.value);
  }
  CHECK(rewritten == words);
  return found;
}

TEST_CASE("paths are found in every spelling, and other options' values are not taken for them") {
  const std::string gnu =
      "-Ia -I b -isystemc --include-directory=d -D -Ix --param a=b k.c -x c "
      "-Xlinker -Lx -include-pch p -include h -L e -ok.so dep.o -I";
  CHECK(values(gnu, Family::gcc, Meaning::directory) == Words{"a", "b", "c", "d", "e"});
  CHECK(values(gnu, Family::gcc, Meaning::input) == Words{"k.c", "dep.o"});
  CHECK(values(gnu, Family::gcc, Meaning::header) == Words{"h"});
  CHECK(values(gnu, Family::gcc, Meaning::output) == Words{"k.so"});
  const std::string cuda = "-isystem=a -Xcompiler -Ix -gencode arch=x k.cu -optix-ir -odir d -o k";
  CHECK(values(cuda, Family::nvcc, Meaning::directory) == Words{"a"});
  CHECK(values(cuda, Family::nvcc, Meaning::input) == Words{"k.cu"});
  CHECK(values(cuda, Family::nvcc, Meaning::output) == Words{"k"});
}

TEST_CASE("compilers are known by name, with a target prefix or a version") {
  CHECK(family_by_name("/usr/bin/x86_64-conda-linux-gnu-c++") == Family::gcc);
  CHECK(family_by_name("gcc-12.2") == Family::gcc);
  CHECK(family_by_name("clang++-19") == Family::clang);
  for (const char* other : {"ccache", "gcc-ar", "clang-tidy", "mpicc", "12"}) {
    CHECK_FALSE(family_by_name(other));
  }
}

TEST_CASE("response files nest, quote and escape as GCC's do") {
  const test::Lab lab;
  test::write("outer", "-DA=\"x y\"\r\n@inner '-DC=a\"b' -DD=a\\ b @missing");
  test::write("inner", "-DB");
  test::write("loop", "@loop");
  CHECK(expand_response_files({"k.c", "@outer"}, Family::gcc).words ==
        Words{"k.c", "-DA=x y", "-DB", "-DC=a\"b", "-DD=a b", "@missing"});
  CHECK(expand_response_files({"--options-file", "inner"}, Family::nvcc).words == Words{"-DB"});
  CHECK(expand_response_files({"@loop"}, Family::gcc).words == Words{"@loop"});
}

TEST_CASE("any seeded text comes back from its pattern") {
  const Words paths{"/a", "/a/1", "/a/10"};
  const std::vector<PathBinding> bindings{{paths[0], placeholder_text(0)},
                                          {paths[1], placeholder_text(1)},
                                          {paths[2], placeholder_text(2)}};
  const std::string_view alphabet("/a10\0", 5);
  std::mt19937 random(3);
  for (int i = 0; i < 2000; ++i) {
    std::string text;
    while (random() % 20 != 0) text += alphabet[random() % alphabet.size()];
    REQUIRE(expand(to_pattern(text, bindings), paths) == text);
  }
  CHECK(to_pattern("/a/10/x", bindings) == placeholder_text(2) + "/x");
  CHECK_THROWS(expand(placeholder_text(3), paths));
}

TEST_CASE("a time macro counts in code, but not in comments or literals") {
  for (const char* source :
       {"a = __TIME__;", "/* x */ __DATE__", "f(\"\\\"\", __TIMESTAMP__)", "c = '\"'; __TIME__ \"",
        "n = 1'000 + __TIME__[0] + 1'000;", "# don't\n__DATE__", "R\"(\")\" __DATE__ \"\""}) {
    INFO(source);
    CHECK(uses_time_macro(source));
  }
  for (const char* source :
       {"// __TIME__", "/*\n__DATE__ */", "s = \"__TIME__\";", "R\"x(\n)\" __DATE__)x\""}) {
    INFO(source);
    CHECK_FALSE(uses_time_macro(source));
  }
}

TEST_CASE("the first real error is picked out of a log") {
  auto summary = [](std::string_view log) {
    return summarise_errors(log, "k.c", [](const std::string&) { return "one\r\ntwo\r\n"; });
  };
  CHECK(summary("k.c:1:1: warning: said \"x: error: y\"\n  1 | puts(\": error: \");\n"
                "\x1b[01mk.c:2:5:\x1b[m\x1b[K error: bad\n") ==
        "k.c:2:5: error: bad\n  1 | one\n> 2 | two");
  CHECK(summary("k.c:99:1: error: past the end") == "k.c:99:1: error: past the end");
  CHECK(summary("ld: cannot find -lx\ncollect2: error: ld returned 1") == "ld: cannot find -lx");
  CHECK(summary("k.c:1:1: Fehler: kaputt\n") == "k.c:1:1: Fehler: kaputt");
  CHECK(summary("k.c: error: " + std::string(9000, 'x')).size() == 503);
  CHECK(summary("ld.lld: error: relocation R_X86_64_32 cannot be used; recompile with -fPIC\n"
                ">>> defined in lib/libdep.a(dep.o)\n")
            .starts_with("lib/libdep.a was built without -fPIC"));
  CHECK(summary("").empty());
}

}  // namespace
}  // namespace kiln::toolchain
