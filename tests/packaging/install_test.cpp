// What `cmake --install` leaves, used from somewhere else. scripts/package-check goes further.

#include <catch2/catch.hpp>

#include "base/process.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

const std::string packaging = KILN_SOURCE_DIR "/packaging";

TEST_CASE("an installation can be moved, and serves programs built with CMake or pkg-config") {
  const Lab lab;
  must("cmake --install $BUILD_DIR --prefix $PWD/first && mv first moved");
  const Variable path("PATH", concat(lab.path("moved/bin"), ':', environment_value("PATH")));
  must("cmake -S " KILN_SOURCE_DIR
       "/examples/consumer -B consumer -DCMAKE_PREFIX_PATH=$PWD/moved && cmake --build consumer");
  CHECK(must("consumer/consumer") == "42\n");
  CHECK(must(concat("readlink /proc/", lab.daemon(), "/exe")) == lab.path("moved/bin/kilnd\n"));

  write("main.c", "#include <kiln/kiln.h>\nint main(void) { return kiln_last_error() == 0; }\n");
  must(
      "export PKG_CONFIG_PATH=$(dirname $(find $PWD/moved -name kiln.pc)); "
      "cc main.c $(pkg-config --cflags --libs kiln) $LDFLAGS -o main && "
      "c++ -std=c++20 " KILN_SOURCE_DIR
      "/examples/consumer/main.cpp $(pkg-config --cflags --libs kiln-engine) $LDFLAGS -o engine && "
      "export LD_LIBRARY_PATH=$(pkg-config --variable=libdir kiln) && ./main && ./engine");
}

TEST_CASE("the installed manual links only to files that are installed with it") {
  const Lab lab;
  must("cmake --install $BUILD_DIR --prefix $PWD");
  const std::string links =
      must(R"(grep -ohP '\]\(\K[-\w./]+(?=[)#])' share/doc/kiln/*.md | sort -u)");
  CHECK_THAT(links, Contains("caching.md\n"));
  for (const std::string_view link : split(trim(links), "\n"))
    CHECK(run(concat("ls share/doc/kiln/", link)).err.empty());
  CHECK_THAT(read("share/doc/kiln/CHANGELOG.md"), Contains("](tier.md)"));
  CHECK_THAT(read("share/doc/kiln/buildbots.md"),
             Contains("format (`cache/bundle.hpp` in Kiln's source)"));
}

TEST_CASE("the man pages have every subcommand, flag and setting, and format cleanly") {
  if (skip_without("man")) return;
  const Lab lab;
  auto page = [](const std::string& name) {
    const Ran ran = run(concat("MANWIDTH=1000 man --warnings -l ", packaging, "/man/", name));
    CHECK(ran.err.empty());
    return ran.out;
  };
  const std::string settings = page("kiln.toml.5");
  for (const SettingDefinition& setting : setting_definitions()) {
    CHECK_THAT(settings, Contains(concat(' ', setting.name, " [")));
    CHECK_THAT(read(KILN_SOURCE_DIR "/docs/settings.md"),
               Contains(concat("| `", setting.name, "` |")));
  }
  auto check_flags = [](const std::string& command, const std::string& text) {
    const std::string flags =
        must(command +
             " --help | sed '/^Settings/,$d' | grep -oE '^  (-.,)?--[-a-z]+' | grep -oE -- '--.*'");
    for (const std::string_view flag : split(trim(flags), "\n"))
      CHECK_THAT(text, Contains(std::string(flag)));
  };
  check_flags("kilnd", page("kilnd.8"));
  const std::string manual = page("kiln.1");
  const std::string subcommands =
      must(R"(kiln --help | sed -n '/^Subcommands/,/^$/s/^  \([a-z]*\) .*/\1/p')");
  for (const std::string_view subcommand : split(trim(subcommands), "\n")) {
    CHECK_THAT(manual, Contains(concat("kiln ", subcommand)));
    check_flags(concat("kiln ", subcommand), manual);
  }
}

TEST_CASE("bash completes subcommands, flags and choices") {
  const Lab lab;
  write("complete",
        concat("#!/bin/bash\nsource ", packaging, "/completion/kiln.bash\n",
               "COMP_WORDS=(\"$@\") COMP_CWORD=$(($# - 1))\n_kiln\necho ${COMPREPLY[*]}\n"));
  CHECK(must("./complete kiln st") == "stats stop\n");
  CHECK(must("./complete kiln cl") == "clang clang++\n");
  CHECK(must("./complete kiln stats --js") == "--json\n");
  CHECK(must("./complete kiln compile k.cu --format f") == "fatbin\n");
  CHECK(must("./complete kiln run --priority ''") == "normal background\n");
  CHECK(must("./complete kilnd --sy") == "--system\n");
  CHECK(must("./complete kiln g++ --co") == "\n");
  CHECK(must("./complete kiln compile k.c -- --co") == "\n");
}

TEST_CASE("zsh completes subcommands and flags") {
  if (skip_without("zsh")) return;
  const Lab lab;
  must("mkdir functions && cp " + packaging + "/completion/kiln.zsh functions/_kiln");
  // Types the words and a tab into a real line editor, whose Enter key then saves the line.
  write("complete", R"(#!/bin/zsh -f
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell 'fpath=($PWD/functions $fpath); autoload compinit; compinit -uD'
zpty -w shell 'save() { print -r -- $BUFFER > line; exit }; zle -N accept-line save; print ready$?'
zpty -r shell seen '*ready0*'
zpty -w shell "$1"$'\t'
zpty -r shell > /dev/null
cat line
)");
  CHECK(must("./complete 'kiln shi'") == "kiln shims \n");
  CHECK(must("./complete 'kiln stats --js'") == "kiln stats --json \n");
  CHECK(must("./complete 'kilnd --sy'") == "kilnd --system \n");
}

}  // namespace
}  // namespace kiln::test
