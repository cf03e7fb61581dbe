// Nothing waits without end, and nothing ends a build that its user did not ask to.

#include <csignal>

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/support/machine.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

Process start_gated() { return Process("exec kiln ./gated -shared k.cpp -o k.so"); }

pid_t child_of(pid_t parent) { return std::stoi(must(concat("pgrep -P ", parent))); }

std::string id_of_build(const std::string& stage) {
  return std::string(
      trim(pick("kiln top",
                "[build['id'] for build in j['builds'] if build['stage'] == '" + stage + "'][0]")));
}

TEST_CASE("a compile has no time limit unless one is set") {
  const Lab lab;
  CHECK(pick("kiln config",
             "[s['value'] for s in j['settings'] if s['name'] == 'time_limit'][0]") == "none");
  write("slow", "#!/bin/sh\nsleep 0.3\nexec g++ \"$@\"\n");
  write("k.cpp", kernel("1"));
  const Variable limit("KILN_TIME_LIMIT", "100ms");
  CHECK(run("kiln ./slow -c k.cpp").status == 1);
  CHECK(run("KILN_TIME_LIMIT=none kiln ./slow -c k.cpp") == Ran{0, "", ""});
}

TEST_CASE("a process that a wrapper leaves running holds up no build") {
  const Lab lab;
  const Gate gate;
  write("k.cpp", kernel("1"));
  write("wrapper", "#!/bin/sh\n./gated --version &\nexec g++ \"$@\"\n");
  const Ran library = run("timeout 60 kiln compile k.cpp -o k.so --compiler ./wrapper");
  CHECK(library == Ran{0, "", "kiln: not cached: leaves a process running\n"});
  gate.wait_for_waiters(0);

  must("timeout 60 kiln ./wrapper -c k.cpp > printed 2>&1 && test ! -s printed");
  CHECK(gate.wait_for_waiters(1).size() == 1);  // As after the bare wrapper.
  CHECK(lab.stat("leaves a process running") == 2);
}

TEST_CASE("a stopped compiler gives up its slot and its lease, and finishes when it goes on") {
  const Lab lab({{"jobs", "1"}, {"stall_timeout", "1s"}});
  const Gate gate;
  write("k.cpp", kernel("1"));
  Process stopped = start_gated();
  const pid_t compiler = gate.wait_for_waiters(1).front();
  kill(compiler, SIGSTOP);
  gate.wait_for_waiters(0);
  gate.open();
  must("timeout 60 kiln g++ -c k.cpp");
  must("timeout 60 kiln ./gated -shared k.cpp -o k.so && rm k.so");
  CHECK_FALSE(id_of_build("idle").empty());

  kill(compiler, SIGCONT);
  CHECK(stopped.wait() == Ran{0, "", ""});
  CHECK(value_of("k.so") == 1);
  CHECK(lab.tally() == "compiles=3");
}

TEST_CASE("a build whose kiln-run is stopped does without it") {
  const Lab lab({{"jobs", "1"}, {"stall_timeout", "1s"}});
  const Gate gate;
  write("k.cpp", kernel("1"));
  const std::string command = GENERATE("kiln ./gated -shared k.cpp -o k.so",
                                       "kiln compile k.cpp -o k.so --compiler ./gated");
  Process build("exec " + command);
  gate.wait_for_waiters(1);
  const pid_t runner = child_of(build.pid());
  kill(runner, SIGSTOP);
  gate.open();
  must("timeout 60 kiln g++ -c k.cpp");
  wait_until("kiln-run has been ended", [&] { return !is_running(runner); });
  CHECK(build.wait().status == 0);
  CHECK(value_of("k.so") == 1);
  CHECK(must("ls -A " + lab.temporary()).empty());
}

TEST_CASE("a compiler that only waits gives up its slot, and keeps its lease") {
  const Lab lab({{"jobs", "1"}, {"stall_timeout", "1s"}});
  const Gate gate;
  write("k.cpp", kernel("1"));
  Process builder = start_gated();
  gate.wait_for_waiters(1);
  Process waiter = start_gated();
  lab.wait_for("waiting", 1);
  must("timeout 60 kiln g++ -c k.cpp");
  gate.open();
  CHECK(builder.wait().status + waiter.wait().status == 0);
  CHECK(lab.tally() == "compiles=2 joined=1");
}

TEST_CASE("a compiler whose reader has stopped reading keeps no other caller waiting") {
  const Lab lab({{"stall_timeout", "1s"}});
  write("k.c", "#define A(x) x x x x x x x x x x\nA(A(A(A(A(int i;)))))\n");
  must("mkfifo go");
  Process paged("kiln gcc -E k.c | { read -r line; read -r line < go; wc -c; }");
  lab.wait_for("running", 1);
  CHECK(must("timeout 60 kiln gcc -E k.c | cksum") == must("gcc -E k.c | cksum"));
  must("echo > go");
  CHECK(paged.wait().out == must("gcc -E k.c | sed 1d | wc -c"));
}

TEST_CASE(
    "wrappers that clear the environment and call Kiln again do not wait for their own slots") {
  const Lab lab({{"jobs", "2"}, {"stall_timeout", "10min"}});
  const Gate gate("gated",
                  concat("exec env -i PATH=\"$PATH\" KILN_DIR=", lab.dir(), " kiln g++ \"$@\""));
  write("k.cpp", kernel("N"));
  Process first("exec timeout 60 kiln ./gated -shared k.cpp -DN=1 -o 1.so");
  Process second("exec timeout 60 kiln ./gated -shared k.cpp -DN=2 -o 2.so");
  gate.wait_for_waiters(2);
  gate.open();
  CHECK(first.wait() == Ran{0, "", ""});
  CHECK(second.wait() == Ran{0, "", ""});
  CHECK(value_of("1.so") + 10 * value_of("2.so") == 21);
  CHECK(lab.tally() == "compiles=2");
}

TEST_CASE("only the first call waits for a stopped daemon, which is used again when it goes on") {
  const Lab lab;
  write("k.cpp", kernel("1"));
  const pid_t daemon = lab.daemon();
  kill(daemon, SIGSTOP);
  must("KILN_STALL_TIMEOUT=500ms kiln g++ -c k.cpp");
  {
    const Variable patience("KILN_STALL_TIMEOUT", "10min");
    CHECK(run("timeout 60 kiln g++ -c k.cpp") == Ran{0, "", ""});
    CHECK_THAT(run("timeout 60 kiln compile k.cpp -o k.so").err, Contains("has stopped answering"));
  }
  kill(daemon, SIGCONT);
  wait_until("the daemon is used again", [] { return run("kiln stats").status == 0; });
  must("kiln g++ -c k.cpp && kiln g++ -c k.cpp");
  CHECK(lab.tally() == "compiles=1 hits=1");
  CHECK(lab.daemon() == daemon);
}

TEST_CASE("kiln stop ends a daemon that is stopped, even one whose socket is gone") {
  const Lab lab({{"stall_timeout", "1s"}});
  write("k.cpp", kernel("1"));
  must("kiln g++ -c k.cpp");
  const pid_t daemon = lab.daemon();
  kill(daemon, SIGSTOP);
  if (GENERATE(false, true)) must("rm " + lab.dir() + "/socket && kiln g++ -c k.cpp");
  CHECK(run("kiln stop") == Ran{0, "", "kiln: the daemon did not answer, and has been killed\n"});
  CHECK_FALSE(is_running(daemon));
  CHECK_THAT(run("kiln run -- g++ -c k.cpp").err, Contains("1 hit, 0 compiles"));
}

TEST_CASE(
    "only the first call waits for a daemon whose disk hangs, and it recovers with the disk") {
  if (skip_without_mounts() || skip_without("mkfs.ext4") || skip_without("fsfreeze")) return;
  const Lab lab;
  const Mount disk = mount_disk_for_store(lab);
  write("k.cpp", kernel("N"));
  must("KILN_STALL_TIMEOUT=1s kiln g++ -c k.cpp -DN=0");
  {
    // It thaws the disk when it ends, however the test does.
    const std::shared_ptr<void> thaw(nullptr,
                                     [&](void*) { run("fsfreeze -u " + lab.dir() + "/store"); });
    must("fsfreeze -f " + lab.dir() + "/store");
    must("timeout 60 kiln g++ -c k.cpp -DN=1");
    CHECK_THAT(run("timeout 60 kiln compile k.cpp -o k.so -- -DN=2").err,
               Contains("has stopped answering"));
    CHECK(value_of("k.so") == 2);
  }
  wait_until("the daemon serves again",
             [] { return contains(run("kiln run -- g++ -c k.cpp -DN=0").err, "1 hit"); });
  lab.stop_daemon();
}

TEST_CASE("kiln cancel fails one build and ends its compiler, and those that waited go on") {
  const Lab lab({{"jobs", "1"}, {"stall_timeout", "10min"}});
  const Gate gate;
  write("k.cpp", kernel("1"));
  Process builder = start_gated();
  const pid_t compiler = gate.wait_for_waiters(1).front();
  Process waiter = start_gated();
  lab.wait_for("waiting", 1);
  Pending queued = Client().compile_async({.signature = "queued", .source = kernel("2")});
  lab.wait_for("queued", 1);

  CHECK_THAT(run("kiln cancel " + id_of_build("queued") + " 9999").err,
             Contains("no build with the id 9999"));
  CHECK(must("kiln cancel " + id_of_build("queued")) == "Cancelled 1 build.\n");
  CHECK(queued.get().error() == "queued: the build was cancelled with kiln cancel");
  must("kiln cancel " + id_of_build("running"));
  CHECK(builder.wait() == Ran{1, "", "kiln: the build was cancelled with kiln cancel\n"});
  CHECK_FALSE(is_running(compiler));

  gate.open();
  CHECK(waiter.wait() == Ran{0, "", ""});
  CHECK(lab.tally() == "compiles=1");
  CHECK(run("kiln cancel").status == 2);
}

TEST_CASE("users cancel only their own builds, and an administrator anyone's") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("jobs = 4");
  std::vector<Process> builds;
  for (const int user : {1, 1, 2}) {
    machine.write(user, "k.cpp", kernel("1"));
    machine.write(user, "slow", "#!/bin/sh\nexec sleep 100\n");
    builds.emplace_back(machine.as(user, "kiln ./slow -c k.cpp"));
    wait_until("it has asked", [&] {
      return machine.lab.stat("running") + machine.lab.stat("waiting") == std::ssize(builds);
    });
  }
  CHECK_THAT(run(machine.as(2, "kiln cancel " + id_of_build("running"))).err,
             Contains("another user's"));
  CHECK(must(machine.as(1, "kiln cancel --all")) == "Cancelled 2 builds.\n");
  CHECK(machine.lab.stat("running") == 1);
  must("kiln cancel " + id_of_build("running"));
  for (Process& build : builds) CHECK_THAT(build.wait().err, Contains("was cancelled"));
}

}  // namespace
}  // namespace kiln::test
