// The ledger behind a real daemon: what it records, and how it comes back from damage.

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

void build(const std::string& signature) {
  REQUIRE(Client().compile({.signature = signature, .source = kernel("1")}).ok());
}

std::string latest_build() { return must("kiln why -n 1"); }

std::string sql(const Lab& lab, const std::string& statement) {
  return must("sqlite3 " + lab.dir() + "/store/ledger.sqlite \"" + statement + '"');
}

TEST_CASE("the ledger says who compiled what, why and at what cost") {
  if (skip_without("sqlite3")) return;
  const Lab lab;
  for (const char* value : {"1", "2"}) {
    write("v.h", std::string("#define V ") + value + "\n");
    CHECK(Client()
              .compile(
                  {.signature = "op", .source = "#include <v.h>\n" + kernel("V"), .flags = {"-I."}})
              .ok());
  }
  lab.stop_daemon();
  CHECK(sql(lab,
            "SELECT uid = $(id -u), signature, cause, result, milliseconds > 0, "
            "peak_memory > 1e6 FROM builds") ==
        "1|op|new|built|1|1\n1|op|./v.h changed|built|1|1\n");
}

TEST_CASE("verify repairs any of the ledger's files that is damaged while it is in use") {
  const std::string damage = GENERATE("truncate -s 0", "truncate -s 9000", "shred -x", "rm");
  const std::string file = GENERATE("ledger.sqlite", "ledger.sqlite-wal", "ledger.sqlite-shm");
  INFO(damage << ' ' << file);
  const Lab lab;
  build("before");
  REQUIRE_THAT(latest_build(), Contains("before"));
  must(damage + ' ' + lab.dir() + "/store/" + file);
  if (file.ends_with("-shm")) run("kiln verify");  // SQLite maps it, so this can end the daemon.
  must("kiln verify --repair && kiln verify");
  build("after");
  lab.stop_daemon();
  CHECK_THAT(latest_build(), Contains("after"));
  CHECK(run("kiln verify") == Ran{0, "Checked 2 entries. Nothing is damaged.\n", ""});
}

TEST_CASE("a ledger whose tables have changed is begun afresh by whatever meets the change") {
  if (skip_without("sqlite3")) return;
  const Lab lab;
  build("before");
  lab.stop_daemon();
  int compiles = 2;
  SECTION("the daemon's start") {
    sql(lab, "ALTER TABLE counters RENAME value TO valve");
    build("after");
    compiles = 1;
  }
  SECTION("a build") {
    sql(lab, "ALTER TABLE builds RENAME cause TO pause");
    build("after");
  }
  SECTION("a tag") {
    sql(lab, "ALTER TABLE tag_uses RENAME hits TO hats");
    const Variable tag("KILN_TAG", "night");
    build("after");
    CHECK(pick("kiln report --tag night", "j['compiles']") == "1");
  }
  SECTION("a build, when the header forbids writing") {
    must("printf '\\3' | dd bs=1 seek=18 conv=notrunc of=" + lab.dir() + "/store/ledger.sqlite");
    build("after");
  }
  SECTION("a query, and then a repair") {
    sql(lab, "ALTER TABLE tag_uses RENAME hits TO hats");
    CHECK_THAT(run("kiln report --tag night").err, Contains("kiln verify --repair"));
    CHECK_THAT(run("kiln verify").out, Contains("The ledger is damaged"));
    must("kiln verify --repair && kiln verify");
    build("after");
  }
  lab.stop_daemon();
  CHECK(sql(lab, "SELECT signature FROM builds") == "after\n");
  CHECK(lab.stat("compiles") == compiles);
  CHECK(must("sqlite3 " + lab.dir() +
             "/store/ledger.sqlite.damaged 'SELECT min(id), signature FROM builds'") ==
        "1|before\n");
}

}  // namespace
}  // namespace kiln::test
