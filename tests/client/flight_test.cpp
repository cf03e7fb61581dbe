// Each request is built once, whoever asks and whoever dies.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

/// Starts clients whose requests are identical but for the output. With portable paths a wrapper is
/// not given the output's name.
std::vector<Process> start_gated(int count, int first = 0) {
  std::vector<Process> clients;
  clients.reserve(count);
  for (int i = first; i < first + count; ++i) {
    clients.emplace_back("KILN_PATHS=portable exec " +
                         module_command("./gated", "k.cpp", std::to_string(i) + ".so"));
  }
  return clients;
}

TEST_CASE("32 directories with the same source cause one compile", "[either]") {
  const Lab lab;
  for (int i = 0; i < 32; ++i) write(std::to_string(i) + "/k.cpp", kernel("7"));
  must_all(32, "cd $I && " + module_command("g++", "$PWD/k.cpp", "k.so", "-O2"));
  for (int i = 0; i < 32; ++i) CHECK(value_of(std::to_string(i) + "/k.so") == 7);
  CHECK(lab.stat("compiles") == 1);
  CHECK(lab.stat("hits") + lab.stat("joined") == 31);
}

TEST_CASE("four builds overlap in four slots, and a hit returns meanwhile") {
  const Lab lab({{"jobs", "4"}});
  const Client client;
  const Gate gate;
  REQUIRE(client.compile({.source = kernel("9")}).origin() == Origin::compiled);
  std::vector<Pending> builds;
  builds.reserve(5);
  for (int i = 0; i < 5; ++i) {
    builds.push_back(
        client.compile_async({.source = kernel(std::to_string(i)), .compiler = "./gated"}));
  }
  gate.wait_for_waiters(4);
  lab.wait_for("queued", 1);

  const Result hit = client.compile({.source = kernel("9")});
  CHECK(hit.origin() == Origin::hit);
  CHECK(value_of(hit) == 9);
  CHECK(lab.stat("running") == 4);
  gate.open();
  for (int i = 0; i < 5; ++i) CHECK(value_of(builds[i].get()) == i);
  CHECK(lab.tally() == "compiles=6 hits=1");
}

TEST_CASE("when the builder is killed, the others finish and nothing is left", "[either]") {
  const Lab lab;
  const Gate gate;
  write("k.cpp", kernel("3"));
  auto first = start_gated(1);
  const pid_t compiler = gate.wait_for_waiters(1).front();
  auto others = start_gated(2, 1);
  lab.wait_for("waiting", 2);

  kill(first[0].pid(), SIGKILL);
  wait_until("its compiler has ended", [&] { return !is_running(compiler); });
  lab.wait_for("waiting", 1);
  gate.open();
  for (Process& other : others) CHECK(other.wait() == Ran{0, "", ""});
  CHECK(value_of("1.so") == 3);
  CHECK(value_of("2.so") == 3);
  CHECK(lab.tally() == "compiles=1 joined=1");
  CHECK(lab.stat("abandoned") == 1);
  CHECK(must("ls -A " + lab.temporary()).empty());
}

TEST_CASE("a builder that is stopped loses its lease, and still finishes when it goes on",
          "[either]") {
  const Lab lab({{"stall_timeout", "2s"}, {"jobs", "1"}});
  const Gate gate;
  write("k.cpp", kernel("3"));
  auto first = start_gated(1);
  gate.wait_for_waiters(1);
  auto second = start_gated(1, 1);
  lab.wait_for("waiting", 1);

  kill(first[0].pid(), SIGSTOP);
  gate.open();
  CHECK(second[0].wait() == Ran{0, "", ""});
  CHECK(lab.stat("abandoned") == 1);
  kill(first[0].pid(), SIGCONT);
  CHECK(first[0].wait() == Ran{0, "", ""});
  CHECK(value_of("0.so") == 3);
  CHECK(lab.tally() == "compiles=2");
  CHECK(lab.stat("entries") == 1);
}

TEST_CASE("a build that is slower than the stall timeout keeps its lease") {
  const Lab lab({{"stall_timeout", "1s"}});
  write("slow", "#!/bin/sh\nsleep 3\nexec g++ \"$@\"\n");
  const Request request{.source = kernel("1"), .compiler = "./slow"};
  for (const Result& result : Client().compile_all(std::vector(2, request))) CHECK(result.ok());
  CHECK(lab.tally() == "compiles=1 joined=1");
  CHECK(lab.stat("abandoned") == 0);
}

TEST_CASE("32 threads and a forked child cause five compiles") {
  const Lab lab;
  const Client client;
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(32);
    for (int i = 0; i < 32; ++i) {
      threads.emplace_back([&, value = i % 4] {
        right += value_of(client.compile({.source = kernel(std::to_string(value))})) == value;
      });
    }
  }
  CHECK(right == 32);

  const pid_t child = fork();
  if (child == 0) _exit(value_of(client.compile({.source = kernel("5")})));
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 5);
  CHECK(client.compile({.source = kernel("5")}).origin() == Origin::hit);
  CHECK(lab.stat("compiles") == 5);
}

TEST_CASE("a program under ThreadSanitizer compiles, and keeps its signal handlers") {
  if (skip_if_sanitized("a second one")) return;
  const Lab lab;
  write("host.cpp", R"cpp(
#include <csignal>
#include <kiln/client.hpp>
    int main() {
      static volatile std::sig_atomic_t was_signalled = 0;
      std::signal(SIGUSR1, [](int) { was_signalled = 1; });
      const bool ok = kiln::Client().compile({.source = "int x;"}).ok();
      std::raise(SIGUSR1);
      return ok && was_signalled ? 0 : 1;
    })cpp");
  must(std::string("g++ -std=c++20 -fsanitize=thread host.cpp -o host") + with_libkiln);
  // GCC 12's sanitizer cannot map its memory under a newer kernel's address randomisation.
  CHECK(run("timeout 60 setarch --addr-no-randomize ./host") == Ran{});
  CHECK(lab.tally() == "compiles=1");
}

TEST_CASE("children forked while other threads are inside the client do not hang") {
  if (skip_if_sanitized("a fork while another thread is in its allocator")) return;
  const Lab lab;
  const Client client;
  const Request request{.source = kernel("1")};
  REQUIRE(client.compile(request).ok());
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) std::ignore = client.compile(request);
    });
  }
  for (int i = 0; i < 50; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(client.compile(request).origin() == Origin::hit ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}

TEST_CASE("64 clients start one daemon, and outlive it", "[either]") {
  const Lab lab;
  const Gate gate;
  write("k.cpp", kernel("5"));
  auto clients = start_gated(64);
  gate.wait_for_waiters(1);
  lab.wait_for("waiting", 63);
  CHECK(must("grep -c 'serves at' " + lab.dir() + "/kilnd.log") == "1\n");

  kill(lab.daemon(), SIGKILL);
  gate.open();
  for (int i = 0; i < 64; ++i) {
    CHECK(clients[i].wait() == Ran{0, "", ""});
    CHECK(value_of(std::to_string(i) + ".so") == 5);
  }
  CHECK(must("grep -c 'serves at' " + lab.dir() + "/kilnd.log") == "2\n");
  CHECK(lab.stat("entries") == 1);
}

TEST_CASE("all who wait see a failure, and it is not stored", "[either]") {
  const Lab lab;
  const Gate gate("gated",
                  "while [ \"$1\" != -o ]; do shift; done\n"
                  "echo half > \"$2\"; echo 'k.cpp:1:1: error: no good' >&2; exit 1");
  write("k.cpp", kernel("6"));
  auto clients = start_gated(9);
  lab.wait_for("waiting", 8);
  gate.open();
  for (Process& client : clients) {
    const Ran ran = client.wait();
    CHECK(ran.status == 1);
    CHECK_THAT(ran.err, Catch::StartsWith("k.cpp:1:1: error: no good\n"));
  }
  // Only the launcher leaves what the compiler did.
  CHECK(must("grep -s half *.so | wc -l") ==
        (std::getenv("THROUGH_LAUNCHER") != nullptr ? "9\n" : "0\n"));
  CHECK(lab.tally() == "compiles=1 joined=8");
  CHECK(lab.stat("entries") == 0);
  CHECK(lab.stat("bytes") == 0);
}

TEST_CASE("a failure is stored once it has repeated, until it expires or an input changes") {
  const Lab lab({{"failure_lifetime", "3s"}});
  const Client client;
  write("v.h", "#error not yet\n");
  const Request request{.source = "#include <v.h>\n" + kernel("1"), .flags = {"-I."}};
  const Result first = client.compile(request);
  CHECK(lab.stat("entries") == 0);
  CHECK(client.compile(request).origin() == Origin::compiled);
  const Result third = client.compile(request);
  CHECK(third.origin() == Origin::hit);
  CHECK(third.error() == first.error());

  wait_until("it expires", [&] { return client.compile(request).origin() == Origin::compiled; });
  write("v.h", "");
  CHECK(value_of(client.compile(request)) == 1);
}

TEST_CASE("a link error repeats identically though it names temporary files") {
  const Lab lab;
  const Request request{.source = "int g();\n" + kernel("g()"), .flags = {"-Wl,-z,defs"}};
  for (int i = 0; i < 3; ++i) {
    CHECK_THAT(Client().compile(request).error(), Contains("undefined reference to `g()'"));
  }
  CHECK(lab.tally() == "compiles=2 hits=1");
}

TEST_CASE("a signal or a full disk is not remembered as a compile error") {
  const auto [script, cause] = GENERATE(table<std::string, std::string>({
      {"kill -KILL $$", "ended by a signal: Killed"},
      {"exec g++ -wrapper sh,-c,'kill -KILL $$' \"$@\"", "Killed signal terminated program"},
      {"exec g++ -S -x c /dev/null -o - > /dev/full", "No space left on device"},
      {"echo 'ld: error: No space left on device' >&2; exit 1", "ran out of a resource"},
      {"echo \"$0: 1: Cannot fork\" >&2; exit 2", "ran out of a resource"},
  }));
  const Lab lab;
  write("unlucky", "#!/bin/sh\n" + script + "\n");
  for (int i = 0; i < 3; ++i) {
    CHECK_THAT(Client().compile({.source = kernel("1"), .compiler = "./unlucky"}).error(),
               Contains(cause));
  }
  CHECK(lab.stat("compiles") == (cause.find("Killed") != std::string::npos ? 6 : 3));
  CHECK(lab.stat("entries") == 0);
}

TEST_CASE("a build whose compiler is killed is tried again") {
  const Lab lab;
  const Gate gate;
  write("k.cpp", kernel("7"));
  Process build(module_command("./gated", "k.cpp", "k.so"));
  const pid_t waiter = gate.wait_for_waiters(1).front();
  kill(-getpgid(waiter), SIGKILL);
  lab.wait_for("failures", 1);
  gate.open();
  CHECK(build.wait() == Ran{0, "", ""});
  CHECK(value_of("k.so") == 7);
  CHECK(lab.tally() == "compiles=2");
}

TEST_CASE("a build whose compiler's child is killed is tried again, even with no daemon") {
  const Lab lab;
  write("k.cpp", kernel("7"));
  const std::string tool = GENERATE("as", "ld");  // GCC reports the one, and collect2 the other.
  write("bin/" + tool, "#!/bin/sh\nmkdir killed 2>&- && kill -KILL $$\nexec " + tool + " \"$@\"\n");
  const std::string command =
      GENERATE("KILN_SOCKET=none kiln compile k.cpp -o k.so --", "kiln g++ -shared k.cpp -o k.so");
  must(command + " -Bbin/ && test -d killed");
  CHECK(value_of("k.so") == 7);
}

TEST_CASE("a failure under a resource limit is not served to others") {
  if (skip_if_sanitized("a limit on address space")) return;
  const Lab lab;
  write("k.cpp", kernel("1"));
  write("bad.cpp", "?");
  must("kiln stats");
  for (int i = 0; i < 3; ++i) {
    CHECK(run("ulimit -v 150000; kiln compile k.cpp -o k.so --compiler clang++").status == 1);
    CHECK(run("ulimit -t 1000; kiln compile bad.cpp -o k.so").status == 1);
    // The limit is just above the number of all the machine's threads.
    CHECK(run("prlimit --nproc=$(($(sed 's|.*/||; s| .*||' /proc/loadavg) + 100)) "
              "kiln compile bad.cpp -o k.so -- -g")
              .status == 1);
  }
  CHECK(lab.stat("entries") == 0);
  must("kiln compile k.cpp -o k.so --compiler clang++");
}

TEST_CASE("a wrapper that itself asks Kiln does not wait for its own slot") {
  const Lab lab({{"jobs", "1"}});
  write("k.cpp", kernel("1"));
  write("wrapper",
        "#!/bin/sh\nkiln compile k.cpp -o $TMPDIR/k.so 2> /dev/null && exec g++ \"$@\"\n");
  CHECK(value_of(Client().compile({.source = kernel("2"), .compiler = "./wrapper"})) == 2);
}

TEST_CASE("waiters that a finished build does not fit build in parallel") {
  const Lab lab({{"jobs", "4"}, {"paths", "portable"}});
  const Gate first("first", "grep -q 0 v.h && exec g++ \"$@\"; exec ../second \"$@\"");
  const Gate second("second");
  std::vector<Process> clients;
  for (int i = 0; i < 3; ++i) {
    const std::string tree = std::to_string(i);
    write(tree + "/k.cpp", "#include \"v.h\"\n" + kernel("V"));
    write(tree + "/v.h", "#define V " + tree + "\n");
    clients.emplace_back("cd " + tree + " && kiln compile k.cpp -o k.so --compiler ../first");
    first.wait_for_waiters(1);
  }
  lab.wait_for("waiting", 2);
  first.open();
  second.wait_for_waiters(2);
  second.open();
  for (int i = 0; i < 3; ++i) {
    CHECK(clients[i].wait() == Ran{0, "", ""});
    CHECK(value_of(std::to_string(i) + "/k.so") == i);
  }
  CHECK(lab.tally() == "compiles=3");
}

}  // namespace
}  // namespace kiln::test
