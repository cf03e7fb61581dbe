// The daemon as a service: under systemd's protocols, and through reloads and restarts.

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/daemon/raw_client.hpp"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

/// A fake systemd, which receives the daemon's notifications.
class Manager {
 public:
  explicit Manager(const std::string& path)
      : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{AF_UNIX, {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    REQUIRE(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  }

  /// The next notification that begins with `start`, or nothing if none comes.
  std::string await(std::string_view start) {
    for (pollfd waiting{socket_.get(), POLLIN, 0}; poll(&waiting, 1, 30'000) == 1;) {
      std::string report(1000, '\0');
      report.resize(recv(socket_.get(), report.data(), report.size(), 0));
      if (report.starts_with(start)) return report;
    }
    return "";
  }

 private:
  Fd socket_;
};

TEST_CASE(
    "under socket activation it reports readiness, feeds the watchdog and leaves the socket") {
  if (skip_without("systemd-socket-activate")) return;
  const Lab lab;
  Manager manager(lab.path("notify"));
  const std::string mode = GENERATE("", "--system");
  Process daemon(
      concat("exec systemd-socket-activate -l $PWD/socket -E PATH -E NOTIFY_SOCKET=$PWD/notify ",
             "-E WATCHDOG_USEC=400000 kilnd --store $PWD/store --config /dev/null ", mode));
  wait_until("it listens", [] { return run("test -S socket").status == 0; });
  const Variable socket("KILN_SOCKET", lab.path("socket"));
  // The reports are read meanwhile, as systemd would: ten unread ones block their sender.
  auto origins = std::async(std::launch::async, [request = Request{.source = kernel("1")}] {
    return std::vector{Client().compile(request).origin(), Client().compile(request).origin()};
  });
  CHECK_THAT(manager.await("READY=1"),
             Contains(mode.empty() ? "STATUS=Serving" : "; the sandbox is o"));
  for (int beat = 0; beat < 3 || origins.wait_for(0s) == std::future_status::timeout; ++beat) {
    REQUIRE(manager.await("WATCHDOG") == "WATCHDOG=1");
  }
  CHECK(origins.get() == std::vector{Origin::compiled, Origin::hit});
  kill(daemon.pid(), SIGHUP);
  CHECK(manager.await("RELOADING") == "RELOADING=1");
  CHECK_FALSE(manager.await("READY=1").empty());
  kill(daemon.pid(), SIGTERM);
  CHECK_FALSE(manager.await("STOPPING=1").empty());
  CHECK(daemon.wait().status == 0);
  CHECK(run("test -S socket").status == 0);
}

TEST_CASE("the units pass systemd's own check, which can fail") {
  if (skip_without("systemd-analyze")) return;
  const Lab lab;
  const bool for_user = GENERATE(false, true);
  // The units name an installed kilnd and its installed manual.
  must(concat("cp " KILN_SOURCE_DIR "/systemd/", for_user ? "user/" : "", "kiln* . && ",
              "sed -i 's|Start=kiln|Start=", build_directory(), "/bin/kiln|' *.service"));
  const std::string verify =
      concat("XDG_RUNTIME_DIR=$PWD systemd-analyze verify --recursive-errors=no --man=no ",
             for_user ? "--user" : "", " ./kiln*");
  const Ran ran = run(verify);
  CHECK(ran.status == 0);
  CHECK_THAT(ran.err, !Contains("kiln"));
  must("sed -i s/NoNewPrivileges/NoNewPriviledges/ kilnd.service");
  CHECK(run(verify).status != 0);
}

TEST_CASE("SIGTERM waits for the builds that have begun, and for no others, and serves meanwhile") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("jobs = 2");
  RawClient builder(machine, 1);
  RawClient waiter(machine, 1);
  builder.publish(9, "stored", "old");
  REQUIRE(builder.next_message() == "published 9");
  builder.ask(1, "begun");
  REQUIRE(builder.next_message() == "lease 1");
  waiter.ask(1, "begun");
  kill(machine.daemon(), SIGTERM);
  wait_until("it drains", [&] { return contains(machine.log(), "draining"); });

  RawClient late(machine, 1);
  late.ask(1, "new");
  CHECK(late.next_message() == "lease 1");
  late.ask(2, "stored");
  CHECK(late.next_message() == "offer 2: old");
  builder.publish(1, "begun", "finished");
  CHECK(builder.next_message() == "published 1");
  CHECK(waiter.next_message() == "offer 1: finished");
  waiter.accept(1);
  CHECK(late.next_message() == "closed");
  CHECK(machine.stop(0).status == 0);

  machine.start();
  RawClient next(machine, 1);
  next.ask(1, "begun");
  CHECK(next.next_message() == "offer 1: finished");
}

TEST_CASE("a drain ends after drain_timeout, or at a second signal") {
  if (Machine::skip_if_impossible()) return;
  const bool by_time = GENERATE(true, false);
  Machine machine(concat("stall_timeout = '1h'\ndrain_timeout = ", by_time ? "0.2" : "3600"));
  RawClient builder(machine, 1);
  builder.ask(1, "endless");
  REQUIRE(builder.next_message() == "lease 1");
  kill(machine.daemon(), SIGTERM);
  wait_until("it drains", [&] { return contains(machine.log(), "draining"); });
  CHECK(machine.stop(by_time ? 0 : SIGTERM).status == 0);
  CHECK(builder.next_message() == "closed");
}

TEST_CASE("SIGHUP applies new settings to waiting clients, and bad ones change nothing") {
  if (Machine::skip_if_impossible()) return;
  const Machine machine("jobs = 1");
  RawClient user(machine, 1);
  for (const int request_id : {1, 2}) user.ask(request_id, concat(request_id));
  REQUIRE(user.next_message() == "lease 1");
  for (const auto& [bad, complaint] :
       {std::pair("job = 2", "kilnd.toml:2: unknown setting \"job\""),
        {"trusted_groups = ['no-such-group']", "there is no group \"no-such-group\""},
        {"toolchain_roots = ['/']", "/ would show /dev to every user"}}) {
    machine.reload(concat("jobs = 2\n", bad));
    CHECK_THAT(machine.log(), Contains(complaint));
    CHECK(user.has_no_message());
  }
  machine.reload("jobs = 2\nmax_size = '1G'");
  CHECK(user.next_message() == "lease 2");
  CHECK(machine.lab.stat("max_bytes") == 1 << 30);
}

TEST_CASE("clients ride through a restart of the system daemon, and lose no caching") {
  if (Machine::skip_if_impossible()) return;
  Machine machine("jobs = 1\ndrain_timeout = 0");
  std::optional<RawClient> blocker(std::in_place, machine, 9);
  blocker->ask(1, "k");
  REQUIRE(blocker->next_message() == "lease 1");
  std::vector<Process> builds;
  for (const int user : {1, 2, 3}) {
    machine.write(user, "k.cpp", kernel("5"));
    builds.emplace_back(machine.as(user, "kiln compile k.cpp -o k.so"));
  }
  machine.lab.wait_for("queued", 3);
  machine.stop(GENERATE(SIGTERM, SIGKILL));
  machine.start();
  for (Process& build : builds) CHECK(build.wait() == Ran{0, "", ""});
  CHECK(machine.lab.stat("compiles") == 1);
  CHECK(machine.lab.stat("hits") + machine.lab.stat("joined") == 2);
}

}  // namespace
}  // namespace kiln::test
