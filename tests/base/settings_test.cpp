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
      {"dir = '$HOME/k'", "kiln.toml:1: bad value for dir: \"$HOME/k\" is not expanded"},
      {"dir = '~root/k'", "is not expanded"},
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

TEST_CASE("a size in a settings file may be written in any usual way") {
  const Lab lab;
  CHECK(load_file("max_size = \"10 GiB\"").max_size == uint64_t{10} << 30);
  CHECK(load_file("max_size = '10G'").max_size == uint64_t{10} << 30);
  CHECK(load_file("max_size = '10gb'").max_size == 10'000'000'000);
  for (const char* bare : {"10G", "10 GiB", "10gb"}) {
    CHECK_THROWS_WITH(load_file(std::string("\r\nmax_size = ") + bare + "\r\n"),
                      Contains("kiln.toml:2: ") && Contains("needs double quotes"));
  }
}

TEST_CASE("the status page is on loopback unless an address is given") {
  const Lab lab;
  auto read_as = [](const std::string& text) {
    return Settings::load({{"http", text}}).http.value_or(Endpoint{}).text();
  };
  for (const char* text : {"9464", ":9464", "localhost:9464"})
    CHECK(read_as(text) == "127.0.0.1:9464");
  for (const char* text : {"0.0.0.0:80", "[::1]:80"}) CHECK(read_as(text) == text);
  for (const char* text : {"on", "65536", "::1:80", "host:80", "127.0.0.1", "1.2.3:80"})
    CHECK_THROWS_WITH(read_as(text), Contains("is not a port"));
}

TEST_CASE("every setting reads back as it is shown") {
  const Lab lab({{"max_size", "1234567"}, {"idle_timeout", "123456ms"}, {"memory_cache", "1.5gb"}});
  const Settings settings = Settings::load();
  Settings copy;
  for (const SettingDefinition& definition : setting_definitions()) {
    const std::string shown = definition.codec.show(settings);
    if (!shown.empty()) definition.codec.apply(copy, shown);
    CHECK(definition.codec.show(copy) == shown);
  }
  CHECK(copy.max_size == 1234567);
  CHECK(copy.idle_timeout == 123456ms);
  CHECK(copy.memory_cache == 1'500'000'000);
}

TEST_CASE("another program's KILN_ variable is left alone, and an empty one is unset") {
  const Lab lab({{"temperature", "1200"}, {"jobs", ""}, {"threads", "2"}});
  CHECK(Settings::load().jobs == 0);
}

}  // namespace
}  // namespace kiln::test
