// The store and the ledger, with no daemon and a clock of the test's own.

#include "cache/store/store.hpp"

#include <unistd.h>

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "cache/action_key.hpp"
#include "cache/ledger/ledger.hpp"
#include "schema/compile_action.hpp"
#include "tests/support/lab.hpp"

namespace kiln::cache {
namespace {

using Catch::Contains;

class Fixture {
 public:
  void open(uint64_t max_entries, uint64_t max_bytes = uint64_t{1} << 30) {
    store.reset();
    store.emplace("store", Caps{max_bytes, max_entries}, false);
  }

  void add(const std::string& name, uint64_t milliseconds = 100, const std::string& trace = "trace",
           size_t size = 0) {
    const std::string output = name + test::noise(size);
    store->publish({Digest::of(name), trace, "report", name, {output}, milliseconds}, ++time);
  }

  void use(const std::string& name) {
    store->record_uses(std::array{Use{store->find(Digest::of(name), time).at(0).id, ++time}});
  }

  [[nodiscard]] bool has(const std::string& name) const {
    return !store->find(Digest::of(name), time).empty();
  }

  test::Lab lab;
  std::optional<Store> store;
  Time time = 1000;
};

TEST_CASE_METHOD(Fixture, "of equally costly entries the least recently used goes first") {
  open(3);
  for (const char* name : {"a", "b", "c"}) add(name);
  use("a");
  add("d");
  CHECK(std::array{has("a"), has("b"), has("c"), has("d")} == std::array{true, false, true, true});
}

TEST_CASE_METHOD(Fixture, "a costly entry outlasts cheap ones, but not for ever") {
  open(10);
  for (int i = 0; i < 10; ++i) add(concat("warm", i), 40);
  add("costly", 60'000);
  add("busy", 40);
  for (int i = 0; i < 150; ++i) {
    add(concat("cheap", i), 40);
    use("busy");
    if (i == 50) CHECK(has("costly"));
  }
  CHECK_FALSE(has("costly"));
  CHECK(has("busy"));
}

TEST_CASE_METHOD(Fixture, "at equal cost a large entry goes before a small one") {
  open(10);
  for (int i = 0; i < 10; ++i) add(concat("warm", i), 1);
  add("small", 1000);
  add("large", 1000, "trace", size_t{16} << 20);
  for (int i = 0; i < 25; ++i) add(concat("cheap", i), 1);
  CHECK(has("small"));
  CHECK_FALSE(has("large"));
}

TEST_CASE_METHOD(Fixture, "a key keeps a bounded number of entries, newest first") {
  open(100);
  for (int i = 0; i < 20; ++i) add("k", 100, concat("trace", i));
  add("k", 100, "trace10");
  const auto entries = store->find(Digest::of("k"), time);
  CHECK(entries.size() == max_entries_per_key);
  CHECK(entries.front().id.trace == Digest::of("trace10"));
  CHECK(entries.back().id.trace == Digest::of("trace4"));
}

TEST_CASE("no flipped bit lets an entry's row be read") {
  const Entry entry{.id = {Digest::of("key"), Digest::of("trace")},
                    .report = {},
                    .recipe = {},
                    .outputs = {Digest::of("output")}};
  const std::string row = entry.encode();
  CHECK(Entry::decode(row).value_or(Entry{}).outputs == entry.outputs);
  for (size_t bit = 0; bit < 8 * row.size(); ++bit) {
    std::string damaged = row;
    damaged[bit / 8] ^= 1 << bit % 8;
    REQUIRE_FALSE(Entry::decode(damaged));
  }
}

TEST_CASE_METHOD(Fixture, "the ledger is bounded, keeps its counters, and refuses a newer schema") {
  if (test::skip_without("sqlite3")) return;
  open(1);
  const CountersByUser counters{{1000, {{"hits", 5}}}};
  const BuildRecord build{1, 1000, {}, "op", "g++", {}, "built", 40, 1};
  Ledger(store->directory(), 10).write({.builds = std::vector(25, build)}, counters);
  CHECK(Ledger(store->directory()).counters_at_start() == counters);
  CHECK(test::must("sqlite3 store/ledger.sqlite 'SELECT count(*), max(id) FROM builds'") ==
        "10|25\n");
  test::must(
      "sqlite3 store/ledger.sqlite 'PRAGMA user_version = 99; PRAGMA application_id = "
      "0x4b492f45'");
  CHECK_THROWS_WITH(Ledger(store->directory()), Contains("schema 99, from a newer version"));
}

TEST_CASE_METHOD(Fixture, "a disk that refuses writes is not damage, and the ledger outlasts it") {
  open(1);
  Ledger ledger(store->directory());
  auto error_with_no_room = [](const std::function<void()>& action) -> std::string {
    try {
      const test::RefusedWrites refused;
      action();
      return "";
    } catch (const sqlite::Damaged&) {
      return "damage";
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  const CountersByUser counters{{1000, {{"hits", 5}}}};
  CHECK_THAT(error_with_no_room([&] { ledger.write({}, counters); }), Contains("I/O error"));
  CHECK(ledger.file().is_sound());
  CHECK_THAT(error_with_no_room([&] { ledger.file().repair(); }), Contains("I/O error"));
  ledger.write({}, counters);
  CHECK(ledger.file().is_sound());

  const TagBatch batch{{{1000, "night", {}}}};
  CHECK_THAT(error_with_no_room([&] { ledger.write(batch, {}); }), Contains("I/O error"));
  CHECK_THROWS_WITH(ledger.read_tag(1000, "night"), Contains("cannot be written"));
  ledger.write(TagBatch{}, {});
  CHECK(ledger.read_tag(1000, "night").uses.size() == 1);
  CHECK(Ledger(store->directory()).counters_at_start() == counters);
}

TEST_CASE("no two requests or scopes share a key, wherever their fields are cut") {
  using Edit = void (*)(schema::CompileRequestT&);
  const std::vector<Edit> edits{
      [](auto&) {},
      [](auto& request) { request.signature = "ab"; },
      [](auto& request) { request.compiler = "ab"; },
      [](auto& request) { request.target = "ab"; },
      [](auto& request) { request.directory = "ab"; },
      [](auto& request) { request.from_launcher = true; },
      [](auto& request) { request.fixed_names = true; },
      [](auto& request) { request.generation = 1; },
      [](auto& request) { request.environment = {"ab"}; },
      [](auto& request) { request.arguments = {"ab"}; },
      [](auto& request) { request.arguments = {"a", "b"}; },
      [](auto& request) { request.arguments = {"ab", ""}; },
      [](auto& request) {
        request.placeholders.push_back(std::make_unique<schema::PlaceholderT>());
      },
      [](auto& request) { request.inputs.push_back(std::make_unique<schema::InputT>()); },
  };
  std::set<Digest> keys;
  for (const Edit edit : edits) {
    schema::CompileRequestT request;
    edit(request);
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(schema::pack_action(builder, request));
    const std::string bytes = schema::finished_bytes(builder);
    for (const uid_t user : {1, 2}) {
      keys.insert(key_of(schema::view<schema::Action>(bytes, "action"), Scope::of_user(user)));
    }
  }
  CHECK(keys.size() == 2 * edits.size());
}

}  // namespace
}  // namespace kiln::cache
