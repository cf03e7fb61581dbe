// Sessions and leases against a real daemon, for a front end that is not a compiler.

#include "client/session/session.hpp"

#include <list>
#include <thread>

#include <catch2/catch.hpp>

#include "base/memory.hpp"
#include "base/socket.hpp"
#include "schema/outputs.hpp"
#include "schema/trace_generated.h"
#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;
using Outputs = std::map<std::string, std::string>;

/// Asks for one action, and accepts whatever it is offered.
class FrontEnd final : private client::Session::Listener {
 public:
  FrontEnd() {
    recipe_.action = std::make_unique<schema::ActionT>();
    recipe_.action->kind = recipe_.action->label = "table";
    recipe_.action->generation = schema::generation;
    session_.ask(
        [&](auto& builder) { return schema::Action::Pack(builder, recipe_.action.get()); });
    session_.send_requests();
  }

  /// Until it has the outputs, or the lease.
  FrontEnd& wait() {
    while (session_.is_waiting()) session_.wait();
    return *this;
  }

  void publish(const Outputs& built) {
    schema::ReportT report;
    std::vector<Fd> files;
    for (const auto& [name, bytes] : built) add_output(report, files, name, bytes);
    for (const Fd& file : files) seal(file);
    schema::TraceT trace;
    trace.search_path = std::make_unique<schema::Hash>();
    schema::OutcomeT outcome;
    outcome.report = schema::encode(report);
    outcome.trace = schema::encode(trace);
    leases.front().publish(recipe_, outcome, files);
    wait();
  }

 private:
  std::optional<schema::RejectionT> on_offer(const client::Offer& offer) override {
    for (const auto* output : *schema::view<schema::Report>(offer.report, "report").outputs())
      outputs[output->name()->str()] =
          Mapping::of_frozen(take_output(*output, offer.files)).bytes();
    return std::nullopt;
  }
  void on_lease(client::Lease lease) override { leases.push_back(std::move(lease)); }
  void on_cancelled(uint32_t) override { FAIL("the request was cancelled"); }
  void on_connection_lost() override { FAIL("the connection was lost"); }
  [[nodiscard]] std::string label_of(uint32_t) const override { return ""; }

  schema::RecipeT recipe_;
  client::ConnectionPool pool_{Settings::load()};
  client::Session session_{pool_, *this, client::Connection::Handshake::now};

 public:
  Outputs outputs;
  std::list<client::Lease> leases;
};

TEST_CASE("a result with thousands of named outputs is stored, exported and served whole") {
  const Lab lab({{"tag", "t"}});
  Outputs built;
  for (int i = 0; i < 5000; ++i)
    built[concat("output ", i)] = std::string(i % 7, 'x') + concat(i % 50 == 0 ? "" : concat(i));
  FrontEnd().wait().publish(built);
  CHECK(FrontEnd().wait().outputs == built);
  CHECK(pick("kiln ls", "[(e['signature'], e['notes']) for e in j['entries']]") ==
        "[('table', [])]");
  must("kiln export -o bundle && kiln rm --all && kiln import bundle && kiln stop");
  CHECK(FrontEnd().wait().outputs == built);
  CHECK(lab.tally() == "compiles=1 hits=2");
}

TEST_CASE("a lease that is given up goes to the request that waited, on the same connections") {
  const Lab lab;
  FrontEnd first;
  REQUIRE(first.wait().leases.size() == 1);
  FrontEnd second;
  lab.wait_for("waiting", 1);
  first.leases.clear();
  CHECK(second.wait().leases.size() == 1);
  CHECK(lab.stat("abandoned") == 1);
}

TEST_CASE("a lease stays alive while its holder computes, and only then") {
  const Lab lab({{"stall_timeout", "400ms"}});
  FrontEnd holder;
  client::Lease& lease = holder.wait().leases.front();
  Outputs joined;
  std::jthread waiter([&] { joined = FrontEnd().wait().outputs; });
  auto heartbeat = lease.hold();
  lab.wait_for("waiting", 1);
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1500);
  while (std::chrono::steady_clock::now() < end) continue;
  heartbeat.reset();
  holder.publish({{"name", "bytes"}});
  waiter.join();
  CHECK(joined == Outputs{{"name", "bytes"}});
  CHECK(lab.tally() == "compiles=1 joined=1");

  must("kiln rm --all");
  FrontEnd silent;
  REQUIRE(silent.wait().leases.size() == 1);
  lab.wait_for("abandoned", 1);
}

/// Answers each client's Hello with `answer`, and hangs up.
std::jthread pretend_daemon(const std::string& answer) {
  return std::jthread(
      [answer, listener = listen_at("other.sock", 0600)](const std::stop_token& stop) {
        for (pollfd watched{listener.get(), POLLIN, 0}; !stop.stop_requested();) {
          if (poll(&watched, 1, 20) != 1) continue;
          Channel client{Fd(accept(listener.get(), nullptr, nullptr))};
          Frame frame{answer};
          frame.descriptors.push_back(make_sealed_file(""));
          if (client.receive()) client.send(std::move(frame));
        }
      });
}

TEST_CASE("with a daemon of another version the bare compiler builds, and the user is told once") {
  const Lab lab;
  schema::WelcomeT older;
  older.version = GENERATE(1U, schema::protocol_version);  // Neither has any feature.
  schema::RefusalT newer;
  newer.message = "it speaks only protocol 9";
  newer.incompatible = true;
  const bool is_newer = GENERATE(false, true);
  const std::jthread daemon =
      pretend_daemon(is_newer ? schema::encode_message(newer) : schema::encode_message(older));
  const Variable socket("KILN_SOCKET", lab.path("other.sock"));
  write("k.cpp", kernel("1"));

  const Ran first = run("kiln g++ -shared k.cpp -o k.so");
  CHECK(first.status == 0);
  CHECK(std::ranges::count(first.err, '\n') == 1);
  CHECK_THAT(first.err, Contains("kiln: not caching: ") &&
                            Contains(is_newer ? "only protocol 9" : "earlier version"));
  CHECK(run("rm k.so && kiln g++ -shared k.cpp -o k.so") == Ran{0, "", ""});
  CHECK(value_of("k.so") == 1);
}

}  // namespace
}  // namespace kiln::test
