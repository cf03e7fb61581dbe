#include "base/settings.hpp"

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;
using namespace std::chrono_literals;

Settings load_file(const std::string& text) {
  write("etc/kiln.toml", text);
  return Settings::load({{"config", "etc/kiln.toml"}});
}

TEST_CASE("flags override the environment, which overrides the file") {
  const Lab lab({{"max_entries", "20"}, {"jobs", "2"}});
  write(std::string(std::getenv("XDG_CONFIG_HOME")) + "/kiln/kiln.toml",
        "max_size = '1M'\nmax_entries = 10\njobs = 1\nsocket = '/from/file'\n");
  const Settings settings = Settings::load({{"jobs", "3"}});
  CHECK(settings.max_size == 1 << 20);
  CHECK(settings.max_entries == 20);
  CHECK(settings.jobs == 3);
  CHECK(settings.socket_path() == lab.dir() + "/socket");

  CHECK_THAT(must("kiln stats --max-entries 30"), Contains("0 of 30\n") && Contains("of 1 MiB\n"));
}

TEST_CASE("quantities are read as people write them") {
  CHECK(parse_size("4096") == 4096);
  CHECK(parse_size("10G") == uint64_t{10} << 30);
  CHECK(parse_size(" 10 GiB ") == uint64_t{10} << 30);
  CHECK(parse_size("1.5gb") == 1'500'000'000);
  CHECK(parse_duration("90") == 90s);
  CHECK(parse_duration("500ms") == 500ms);
  CHECK(parse_duration("1.5 Hours") == 90min);
  for (const char* bad : {"", "G", "-1G", "10 bananas", "1,5G", "nan", "inf", "1e3", "9999999T"}) {
    INFO(bad);
    CHECK_THROWS(parse_size(bad));
  }
}

TEST_CASE("a settings file may have a byte-order mark, CRLF, and paths from ~ or from itself") {
  const Lab lab;
  const Variable no_dir("KILN_DIR", std::nullopt);
  const Variable home("HOME", "/home/someone");
  const Settings settings = load_file(
      "\xef\xbb\xbf# Mine\r\ndir = \"~/k\"\r\nmodule_dir = \"modules\"\r\ntime_limit = 1.5\r\n");
  CHECK(settings.dir == "/home/someone/k");
  CHECK(settings.module_dir == lab.path("etc/modules"));
  CHECK(settings.time_limit == 1500ms);
}

TEST_CASE("a mistake in a settings file is named with its line") {
  const Lab lab;
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"\nmax-size = '1G'",
       "kiln.toml:2: unknown setting \"max-size\"; did you mean \"max_size\"?"},
      {"colour = 'red'", "kiln.toml:1: unknown setting \"colour\""},
      {"max_size = 10G", "needs double quotes"},
      {"jobs = 0", "kiln.toml:1: bad value for jobs: it must be more than zero"},
      {"paths = 'loose'", "\"loose\" is not one of auto, portable, exact"},
      {"jobs = [[1]]", "kiln.toml:1: jobs must be a string, a number or a list of those"},
      {"[daemon]\njobs = 1", "kiln.toml:1: daemon is a section"},
      {"jobs = 1\njobs = 2", "kiln.toml:2: "},
      {"\xff\xfej", "UTF-16"},
  };
  for (const auto& [text, cause] : mistakes) CHECK_THROWS_WITH(load_file(text), Contains(cause));
  CHECK_THROWS_WITH(Settings::load({{"config", "none.toml"}}), Contains("none.toml: No such file"));
}

TEST_CASE("another program's KILN_ variable is left alone, and an empty one is unset") {
  const Lab lab({{"temperature", "1200"}, {"jobs", ""}, {"threads", "2"}});
  CHECK(Settings::load().jobs == 0);
}

}  // namespace
}  // namespace kiln::test
