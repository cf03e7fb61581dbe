// Combinable requests are built several to a run of the compiler, and cached one by one.

#include <future>
#include <set>

#include <catch2/catch.hpp>

#include "tests/support/lab.hpp"

namespace kiln::test {
namespace {

using Catch::Contains;

/// Each has a private function of the same name, and exports `fN`, which returns N.
std::string source_numbered(int number) {
  const std::string n = std::to_string(number);
  return "static int own() { return " + n + "; }\nextern \"C\" int f" + n + "() { return own(); }";
}

std::vector<Request> numbered(int first, int end, const std::string& compiler = "") {
  std::vector<Request> requests;
  for (int i = first; i < end; ++i)
    requests.push_back({.source = detail::combinable(source_numbered(i)), .compiler = compiler});
  return requests;
}

int call_numbered(const Result& result, int n) {
  return result.load().function<int()>("f" + std::to_string(n))();
}

/// Each run of the compiler makes another module.
size_t runs_behind(const std::vector<Result>& results) {
  std::set<std::vector<std::byte>> modules;
  for (const Result& result : results)
    modules.emplace(result.bytes().begin(), result.bytes().end());
  return modules.size();
}

TEST_CASE("combinable misses take one run of the compiler for each slot") {
  const auto [jobs, compiler] = GENERATE(std::pair(1, "g++"), std::pair(3, "clang++"));
  const Lab lab({{"jobs", std::to_string(jobs)}});
  const auto results = Client().compile_all(numbered(0, 12, compiler));
  for (int i = 0; i < 12; ++i) CHECK(call_numbered(results[i], i) == i);
  CHECK(runs_behind(results) == static_cast<size_t>(jobs));
  CHECK(lab.tally() == "compiles=12");

  // Each is an entry of its own, so a batch that overlaps builds only what is new.
  const auto later = Client().compile_all(numbered(10, 15, compiler));
  for (int i = 0; i < 5; ++i) CHECK(call_numbered(later[i], 10 + i) == 10 + i);
  CHECK(lab.tally() == "compiles=15 hits=2");
}

TEST_CASE("only requests that allow it, and have the same flags, are combined") {
  const Lab lab({{"jobs", "1"}});
  std::vector<Request> requests = numbered(0, 6);
  requests[1].flags = requests[3].flags = {"-O1"};
  // An edited copy keeps the mark, which no longer holds.
  requests[4].source.insert(0, "#define own other\n");
  requests[5].source += "#define own other\n";
  const auto results = Client().compile_all(requests);
  CHECK(runs_behind(results) == 4);
  CHECK(call_numbered(results[0], 2) == 2);
  CHECK(call_numbered(results[1], 3) == 3);

  requests[0].source = source_numbered(0);
  const Result alone = Client().compile(requests[0]);
  CHECK(alone.origin() == Origin::compiled);
  CHECK_THROWS_WITH(call_numbered(alone, 2), Contains("no symbol"));
}

TEST_CASE(
    "an error, a warning, a clash of names or an undefined symbol has each source built by "
    "itself") {
  const Lab lab({{"jobs", "1"}});
  std::vector<Request> requests = numbered(0, 3);
  const std::string addition =
      GENERATE("\nint x = ;", "\nint warns() {}", "\nextern \"C\" int f0() { return 7; }",
               "\nextern \"C\" int absent();\nint g() { return absent(); }");
  requests[1].source = detail::combinable(source_numbered(1) + addition);
  const auto results = Client().compile_all(requests);
  CHECK(lab.tally() == "compiles=3");
  for (const int i : {0, 2}) {
    CHECK(call_numbered(results[i], i) == i);
    CHECK(results[i].log().empty());
  }
  requests[1].source += "// Not combinable.\n";
  const Result alone = Client().compile(requests[1]);
  CHECK(results[1].ok() == alone.ok());
  CHECK(results[1].log() == alone.log());
}

TEST_CASE("others wait for each source of a combined run, and one can be cancelled") {
  const Lab lab({{"jobs", "1"}});
  const Gate gate;
  const auto requests = numbered(0, 3, "./gated");
  auto batch = std::async(std::launch::async, [&] { return Client().compile_all(requests); });
  std::ignore = gate.wait_for_waiters(1);
  Pending waiter = Client().compile_async(requests[2]);
  lab.wait_for("waiting", 1);
  // Builds are numbered from 1. The first holds the slot.
  const int cancelled = GENERATE(0, 1);
  must("kiln cancel " + std::to_string(cancelled + 1));
  gate.open();
  const auto results = batch.get();
  CHECK_THAT(results[cancelled].error(), Contains("cancelled"));
  CHECK(call_numbered(results[1 - cancelled], 1 - cancelled) == 1 - cancelled);
  CHECK(call_numbered(waiter.get(), 2) == 2);
  CHECK(lab.tally() == "compiles=2 joined=1");
}

}  // namespace
}  // namespace kiln::test
