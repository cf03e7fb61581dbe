// What one user of a system daemon cannot do to another, or learn of them.

#include <sched.h>
#include <sys/mount.h>

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/daemon/raw_client.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;
using Catch::StartsWith;

const std::string bare = "g++ -shared -fPIC k.cpp -o k.so ";
const std::string launcher = "kiln " + bare;

TEST_CASE("an include that the caller cannot read fails as with the bare compiler") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  write("common/v.h", "#define V 23\n");
  const std::string closed = GENERATE("common/v.h", "common");
  // The first user and the daemon can read it.
  must(concat("chmod 755 common; chown ", Machine::uid(1), ':', Machine::uid(0), ' ', closed,
              "; chmod 750 ", closed));
  machine.reload(GENERATE(true, false) ? "toolchain_roots = '" + machine.lab.path("common") + "'"
                                       : "");
  const std::string flags = "-I" + machine.lab.path("common");
  for (const int user : {1, 2}) machine.write(user, "k.cpp", "#include <v.h>\n" + kernel("V"));
  must(machine.as(1, launcher + flags));
  CHECK(machine.lab.stat("sandboxed") == 1);

  const Ran refused = run(machine.as(2, launcher + flags));
  CHECK_THAT(refused.err, Contains("Permission denied"));
  CHECK(refused == run(machine.as(2, bare + flags)));
  CHECK_THAT(run(machine.as(2, "kiln compile k.cpp -o k.so -- " + flags)).err,
             Contains("Permission denied"));
  CHECK(must(machine.as(2, "ls")) == "k.cpp\n");
}

TEST_CASE("a result that one user uploads never reaches another") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  RawClient forger(machine, 1);
  RawClient victim(machine, 2);
  forger.ask(1, "k");
  REQUIRE(forger.next_message() == "lease 1");
  victim.ask(1, "k");
  CHECK(victim.next_message() == "lease 1");  // It does not even wait for the other.
  forger.publish(1, "k", "forged");
  REQUIRE(forger.next_message() == "published 1");
  forger.ask(2, "k");
  CHECK(forger.next_message() == "offer 2: forged");
  victim.share(1, "k", script_job("echo honest"));
  CHECK(victim.next_message() == "built 1: honest\n");

  // Nor does a shared result that a user has filed under an unrelated request.
  REQUIRE(forger.sandbox_job(3, "echo forged") == "built 3: forged\n");
  forger.accept(3);
  REQUIRE(forger.next_message() == "published 3");
  CHECK(victim.sandbox_job(3, "echo honest") == "offer 3: honest\n");
}

TEST_CASE("what users compile themselves is shared only within a group that is listed") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("trusted_groups = [62001]");
  const Variable own_builds("KILN_SANDBOX", "off");
  auto build = [&](int user, const std::string& groups, const std::string& value) {
    machine.write(user, "k.cpp", kernel(value));
    run(machine.as(user, launcher, groups));
    return machine.stat(user, "hits");
  };
  CHECK(build(1, "62001,62002", "1") == 0);
  CHECK(build(2, "62002", "1") == 0);
  CHECK(build(3, "62001", "1") == 1);
  CHECK(build(4, "62002", "1") == 0);

  for (int time = 0; time < 2; ++time) build(1, "62001", "error");
  CHECK(build(1, "62001", "error") == 1);
  CHECK(build(5, "62001", "error") == 0);  // A failure is stored for its own user alone.

  machine.reload("");
  CHECK(build(6, "62001", "1") == 0);
}

TEST_CASE("a source or a flag that names a file outside the request finds nothing there") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("", false);
  machine.write(2, "secret", "SECRET");
  machine.write(0, "secret", "SECRET");
  machine.start();
  for (const std::string& path :
       {machine.home(2) + "/secret", machine.home(0) + "/secret", machine.store() + "/format"}) {
    for (const auto& [source, flags] : std::vector<std::pair<std::string, std::string>>{
             {"asm(\".data; .incbin \\\"" + path + "\\\"\");\n", ""},
             {"#include \"" + path + "\"\n", ""},
             {"", "-Wl,-b,binary," + path + ",-b,default"}}) {
      machine.write(1, "k.cpp", source);
      const Ran ran = run(machine.as(1, launcher + flags));
      CHECK(ran.status == 1);
      CHECK_THAT(ran.err, Contains("Permission denied") || Contains("file not found"));
      CHECK(run(machine.as(1, bare + flags)).status == 1);
    }
    // Nor does a caller who skips the client's own checks, and sends the job regardless.
    CHECK_THAT(RawClient(machine, 1).sandbox_job(1, "cat " + path + "; true"),
               Contains("No such file or directory"));
  }
}

TEST_CASE("the store and the socket are hidden even when they lie below a toolchain root") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  machine.write(0, "tool", "shown\n");
  machine.reload("toolchain_roots = '" + machine.lab.path("homes") + "'");
  CHECK(RawClient(machine, 1)
            .sandbox_job(1, concat("cat ", machine.home(0), "/tool; ls -A ", machine.store(),
                                   "; test -S ", machine.socket(), " || echo none")) ==
        "built 1: shown\nnone\n");
}

TEST_CASE("the sandbox has no network, no way out, and nothing of the daemon's") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("", false);
  machine.start("env DAEMON_SECRET=1");
  RawClient user(machine, 1);
  uint32_t request_id = 0;
  auto output_of = [&](const std::string& script) {
    const std::string answer =
        user.sandbox_job(++request_id, concat("exec 2>/dev/null; ", script, "; true"));
    CHECK_THAT(answer, StartsWith("built"));
    return answer.substr(answer.find(':') + 2);
  };
  CHECK(output_of("tail -n +2 /proc/self/net/route || echo unknown") == "");
  CHECK(output_of("readlink /proc/self/ns/net") != must("readlink /proc/self/ns/net"));
  CHECK(output_of("ls -d /home /root /run /var /sys /etc/passwd") == "");
  CHECK(output_of("env | grep -c SECRET; cat /proc/1/environ; ls /proc/self/fd") ==
        "0\n0\n1\n2\n3\n");
  CHECK(output_of(
            "for d in /usr /etc/alternatives /dev /dev/shm; do test -w $d && echo $d; done") == "");
  CHECK(output_of("grep CapEff /proc/self/status") == "CapEff:\t0000000000000000\n");
  CHECK(output_of("unshare -U true || echo refused") == "refused\n");
  CHECK(output_of("kill -STOP 1; kill -KILL 1; echo unharmed") == "unharmed\n");
}

TEST_CASE("a sandboxed build is held to its limits, and its caller then gets a second lease") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine(
      "sandbox_memory = '200M'\nsandbox_processes = 30\nsandbox_file_size = '2M'");
  RawClient user(machine, 1);
  const std::string hold =
      "head -c 60000000 /dev/zero | tail -c 60000000 | (sleep $0; cat >/dev/null)";
  auto holding = [&](int count, int seconds) {
    return concat("for i in $(seq ", count, "); do sh -c '", hold, "' ", seconds, " & done; wait");
  };
  auto sleeping = [](int count) {
    return concat("for i in $(seq ", count, "); do sleep 0.5 & done; wait");
  };
  auto filling = [](int count, int bytes) {
    return concat("for i in $(seq ", count, "); do head -c ", bytes,
                  " /dev/zero > $TMPDIR/$i || exit 1; done");
  };
  CHECK(user.sandbox_job(1, holding(1, 0)) == "built 1: ");
  CHECK(user.sandbox_job(2, sleeping(10)) == "built 2: ");
  CHECK(user.sandbox_job(3, filling(3, 2'000'000)) == "built 3: ");
  uint32_t request_id = 3;
  auto is_refused = [&](const std::string& script) {
    ++request_id;
    const bool refused = user.sandbox_job(request_id, script) == concat("lease ", request_id);
    user.publish(request_id, concat("job ", request_id), "");
    return refused && user.next_message() == concat("published ", request_id);
  };
  CHECK(is_refused(holding(5, 100)));
  CHECK_THAT(machine.log(), Contains("past the memory limit"));
  CHECK(is_refused(sleeping(40)));
  CHECK(is_refused(filling(1, 3'000'000)));
  CHECK(is_refused(filling(5, 2'000'000)));
  machine.reload("sandbox_time_limit = '300ms'");
  CHECK(is_refused("sleep 100"));
  CHECK_THAT(machine.log(), Contains("past the time limit"));
}

TEST_CASE("a private header's content and name stay private") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine;
  for (const int user : {1, 2}) machine.write(user, "k.cpp", "#include <v.h>\n" + kernel("V"));
  machine.write(1, "include/v.h", "#include \"merger_plans.h\"\n");
  machine.write(1, "include/merger_plans.h", "#warning buy_acme\n#define V 1\n");
  machine.write(2, "include/v.h", "#define V 2\n");
  CHECK_THAT(run(machine.as(1, launcher + "-Iinclude")).err,
             Contains("merger_plans.h") && Contains("buy_acme"));

  // Every byte that the other user's programs are sent, with the same request.
  must(machine.as(2, "strace -s 1000000 -e trace=recvmsg -o heard " + launcher + "-Iinclude"));
  CHECK(value_of(machine.home(2) + "/k.so") == 2);
  const std::string heard = must(machine.as(2, "cat heard; kiln stats; kiln stats --json"));
  CHECK_THAT(heard, Contains("/usr/bin/g++"));
  CHECK_THAT(heard,
             !Contains("merger_plans") && !Contains("buy_acme") && !Contains(machine.home(1)));
  CHECK(run(machine.as(2, "ls " + machine.store())).status != 0);

  // Knowing a job's command does not reach its result. That takes the inputs' bytes too.
  CHECK(RawClient(machine, 1).sandbox_job(1, "cat input", "secret") == "built 1: secret");
  CHECK(RawClient(machine, 2).sandbox_job(1, "cat input", "sekret") == "built 1: sekret");
  CHECK(RawClient(machine, 3).sandbox_job(1, "cat input", "secret") == "offer 1: secret");
}

TEST_CASE(
    "users see their own activity and the totals, and only administrators see more or stop it") {
  if (Machine::skip_if_impossible()) return;
  Machine machine;
  machine.write(1, "k.cpp", kernel("1"));
  must(machine.as(1, launcher + "&& kiln g++ -time -c k.cpp"));
  const std::string seen = must(machine.as(2, "kiln stats --json"));
  CHECK(counter_in(seen, "compiles") == 1);
  CHECK(machine.stat(2, "compiles") == 0);
  CHECK_THAT(seen,
             !Contains(concat('"', Machine::uid(1), '"')) && !Contains("reports on its own run"));
  CHECK(machine.stat(1, "reports on its own run") == 1);

  const std::string administrator =
      GENERATE(true, false) ? machine.as(0, "kiln $0") + " " : "sh -c 'kiln $0' ";
  CHECK_THAT(must(administrator + "stats"), Contains(concat("uid ", Machine::uid(1))));
  CHECK(run(machine.as(2, "kiln stop")) ==
        Ran{1, "", "kiln: the daemon refused: only root or uid 61000 may stop this daemon\n"});
  CHECK(run(administrator + "stop") == Ran{0, "", ""});
  CHECK(machine.stop(0).status == 0);
}

TEST_CASE(
    "a client uses a listener at a default socket only if root, or it itself, put that there") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("", false);
  if (unshare(CLONE_NEWNS) != 0) return skip("this process cannot have mounts of its own");
  must("mount --make-rprivate / && mount -t tmpfs -o mode=755 none /run");
  const std::shared_ptr<void> unmount(nullptr, [](void*) { umount2("/run", MNT_DETACH); });
  const Variable no_socket("KILN_SOCKET", std::nullopt);
  const Variable no_dir("KILN_DIR", std::nullopt);
  const Variable no_cache("XDG_CACHE_HOME", std::nullopt);
  machine.write(2, "k.cpp", kernel("2"));

  struct Case {
    std::string set_up;
    std::string socket;
    bool is_used;
  };
  const std::string system = "/run/kiln/socket";
  const std::string own = machine.home(2) + "/.cache/kiln/socket";
  for (const auto& [set_up, socket, is_used] : std::vector<Case>{
           {"install -d -o 61001 /run/kiln", system, true},
           {"install -d -m 1777 /run/kiln", system, false},
           {"install -d -o 61001 -m 775 /run/kiln", system, false},
           {"ln -s " + machine.home(1) + " /run/kiln; chmod 755 " + machine.home(1), system, false},
           {"chmod 1777 /run; install -d -o 61001 /run/kiln", system, false},
           {"chmod 755 " + machine.home(2) +
                "; install -d -o 61002 -m 777 homes/2/.cache homes/2/.cache/kiln",
            own, false}}) {
    INFO(set_up);
    must(concat("rm -rf /run/kiln homes/1/* homes/2/.cache; ", set_up));
    Process listener(machine.as(1, "exec kilnd --system --store store --socket " + socket));
    const std::string its_statistics = "kiln stats --json --socket " + socket;
    wait_until("it listens", [&] { return run(its_statistics).status == 0; });
    const Ran built = run(machine.as(2, "kiln compile k.cpp -o k.so"));
    CHECK(built.status == 0);
    CHECK(counter_in(must(its_statistics), "compiles") == (is_used ? 1 : 0));
    const std::string said = built.err + run(machine.as(2, "kiln stats; kiln stop")).err;
    CHECK(contains(said, "uid 61001") == !is_used);
    CHECK(is_running(listener.pid()));
  }
}

}  // namespace
}  // namespace kiln::test
