// Damage to a real daemon's store: what survives, and what the user is told.

#include <csignal>

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

std::string compile(int value) {
  write(concat('k', value, ".c"), concat("int f(void) { return ", value, "; }\n"));
  return concat("kiln compile k", value, ".c -o k.so -- -nostdlib -pipe; ");
}

std::string overwrite(int offset, const std::string& bytes) {
  return concat("printf '", bytes, "' | dd bs=1 conv=notrunc seek=", offset, " of=");
}

/// What `kiln doctor` says of the store. It is given no compilers to try, for speed.
std::string store_check() {
  run("PATH=${PATH%%:*} kiln doctor --json > found");
  return pick("cat found; :",
              "*next((c['state'], c['detail']) for c in j['checks'] if c['name'] == 'store')");
}

TEST_CASE("a damaged index, journal, format or ledger header loses nothing, and doctor says so") {
  const auto [damage, subject, is_running_meanwhile] =
      GENERATE(table<std::string, std::string, bool>({
          {overwrite(16, "\\377") + "index", "the index", false},
          {"rm index", "the index", true},
          {"truncate -s 5000 index", "the index", true},
          {overwrite(300, "junk") + "entries", "the journal", false},
          {"rm entries", "the journal", true},
          {overwrite(11, "7") + "format", "the format file", false},
          {overwrite(11, "1") + "format", "the format file", false},
          {"echo junk > format", "the format file", false},
          {"rm format", "the format file", true},
          {overwrite(100, "junk") + "ledger.sqlite", "the ledger", false},
          {overwrite(63, "c") + "ledger.sqlite", "the ledger", false},
          {overwrite(63, "\\1") + "ledger.sqlite", "the ledger", false},
          {overwrite(16, "\\377") + "ledger.sqlite", "the ledger", false},
      }));
  INFO(damage << (is_running_meanwhile ? ", while it runs" : ""));
  const Lab lab;
  must("export KILN_TAG=night; " + compile(1) + "kiln pin; unset KILN_TAG; " + compile(2) +
       "kiln stop");
  const pid_t daemon = is_running_meanwhile ? lab.daemon() : 0;
  must("cd " + lab.dir() + "/store && " + damage);
  must(compile(1) + compile(2));
  run("kiln verify");  // It meets the damage, if nothing else has yet.
  if (is_running_meanwhile) CHECK(lab.daemon() == daemon);

  lab.stop_daemon();
  CHECK(lab.tally() == "compiles=2 hits=2");
  CHECK(pick("kiln ls", "sorted(e['notes'] for e in j['entries'])") == "[[], ['pinned']]");
  CHECK(pick("kiln report --tag night", "j['compiles']") == "1");
  CHECK(pick("kiln stats", "j['repairs'], j['lost'], j['orphans']") == "1 0 0");
  CHECK_THAT(read(lab.dir() + "/kilnd.log"),
             Contains("warning: in the store") && Contains(subject));
  CHECK_THAT(store_check(), Contains("warning") && Contains(subject));
  CHECK_THAT(must("kiln verify"), Contains(subject) && !Contains("Nothing is damaged"));
  must("kiln verify --repair");
  CHECK(must("kiln verify") == "Checked 2 entries. Nothing is damaged.\n");
}

TEST_CASE("the daemon maps no file of its store, and outlasts junk in all but one copy of it") {
  const Lab lab;
  must("export KILN_TAG=night; " + compile(1) + "kiln pin");
  const pid_t daemon = lab.daemon();
  CHECK_THAT(read(concat("/proc/", daemon, "/maps")), !Contains(lab.dir()));
  for (const char* damage : {"shred -x", "truncate -s 0", "rm"}) {
    must(concat("cd ", lab.dir(), "/store && for file in index* lock format; do ", damage,
                " $file || :; done"));
    must(compile(1) + "kiln verify --repair");
  }
  CHECK(lab.daemon() == daemon);
  CHECK(lab.tally() == "compiles=1 hits=3");
  CHECK(pick("kiln ls", "j['entries'][0]['notes']") == "['pinned']");
}

TEST_CASE("kiln verify rebuilds an index at once, though that has just failed") {
  const Lab lab;
  must(compile(1));
  lab.wait_for("tidying", 0);  // The daemon's own check, after its start, would try again too.
  const std::string limit_files = concat("prlimit --pid ", lab.daemon(), " --fsize=");
  // With so many files to remove the attempt is slow, and so the pause after it is long.
  must("cd " + lab.dir() + "/store && " + limit_files + "0: && truncate -s 0 index index-wal && " +
       "rm index-wal && mkdir index-wal && cd index-wal && seq 20000 | xargs touch");
  REQUIRE(run("kiln verify").status == 1);
  must(limit_files + "unlimited: && kiln verify --repair && " + compile(1));
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("what is lost is logged, counted and shown by doctor, after a restart too") {
  const Lab lab;
  must(compile(1) + compile(2) + "kiln stop");
  std::string said;
  int lost = 1;
  SECTION("a blob") {
    must("rm " + lab.dir() + "/store/blobs/*/$(sha256sum < k.so | head -c 64)");
    said = "a blob was damaged or missing";
  }
  SECTION("both records of the entries") {
    must("cd " + lab.dir() + "/store && rm index && truncate -s -100 entries");
    said = "the index and the journal of entries were both damaged";
  }
  SECTION("the ledger") {
    must("rm " + lab.dir() + "/store/ledger.sqlite");
    said = "the ledger was missing";
    lost = 0;
  }
  must(compile(1) + compile(2) + "kiln stop");
  CHECK(pick("kiln stats", "j['repairs'], j['lost'], j['hits']") ==
        concat("1 ", lost, ' ', 2 - lost));
  CHECK_THAT(read(lab.dir() + "/kilnd.log"), Contains(said));
  CHECK_THAT(store_check(), Contains("warning") && Contains(said));
  CHECK(pick("kiln verify", "[d['lost_entries'] for d in j['past_damage']]") ==
        concat('[', lost, ']'));
}

TEST_CASE("results are stored though files have taken the places of the blobs' folders") {
  const Lab lab;
  must("kiln stats && cd " + lab.dir() + "/store && mkdir -p blobs && " +
       "touch $(printf 'blobs/%02x ' $(seq 0 255))");
  must(compile(1) + compile(1));
  CHECK(lab.tally() == "compiles=1 hits=1");
}

TEST_CASE("doctor warns when pins leave no room under the cap") {
  const Lab lab;
  must("export KILN_TAG=t; " + compile(1) + "kiln pin; kiln resize --max-size 4K; :");
  CHECK_THAT(store_check(), Contains("warning") && Contains("no new result can be stored"));
}

TEST_CASE("a daemon whose store was replaced leaves the new one alone") {
  const Lab lab;
  must(compile(1));
  lab.stop_daemon();
  const pid_t old = lab.daemon();  // It has yet to sweep.
  kill(old, SIGSTOP);
  must("mv " + lab.dir() + "/store moved && mv " + lab.dir() + "/socket " + lab.dir() + "/old");
  must(compile(2));
  lab.wait_for("tidying", 0);
  kill(old, SIGCONT);
  run("kiln gc --keep 0 --socket " + lab.dir() + "/old");
  wait_until("the old daemon has left", [&] { return !is_running(old); });
  CHECK(must("kiln verify") == "Checked 1 entry. Nothing is damaged.\n");
}

TEST_CASE("a store has one daemon, even through an overlay, whose locks are its own") {
  const Lab lab;
  const std::string overlay =
      "unshare -Urm sh -c 'mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none "
      "merged && exec \"$@\"' - ";
  if (run("mkdir lower upper work merged && " + overlay + "true").status != 0)
    return skip("this user cannot mount an overlay in a namespace");
  Process first("exec " + overlay + "kilnd --store merged/store --socket first");
  wait_until("it listens", [] { return run("kiln stats --socket first").status == 0; });
  must("ln -s upper/store link");
  CHECK_THAT(run("timeout 20 kilnd --store link --socket second").err,
             Contains("another daemon is using"));

  // A copy is another store.
  must("mkdir copy && cp -a upper/store copy && kiln stats --dir copy && kiln stop --dir copy");
  // A daemon that cannot see the first one's process takes over, and the first exits.
  Process second(
      "exec unshare -Urpf --kill-child --mount-proc kilnd --store upper/store --socket second");
  wait_until("the first has left", [&] { return !is_running(first.pid()); });
  CHECK_THAT(first.wait().err, Contains("taken by another daemon"));
  wait_until("it listens", [] { return run("kiln stats --socket second").status == 0; });
}

}  // namespace
}  // namespace kiln::test
