// When a builder is answered: after its result is stored, or for a large one before.

#include <catch2/catch.hpp>

#include "tests/daemon/core/toy_core.hpp"
#include "tests/support/lab.hpp"

namespace kiln::daemon {
namespace {

std::string large_word(char letter) { return std::string(schema::always_sealed_bytes + 1, letter); }

TEST_CASE("a large result is served from memory while it is written") {
  const test::Lab lab;
  Core core("store");
  core.ask(1, large_word('a'));
  core.ask(2, large_word('a'));
  REQUIRE(core.events() == Words{"lease 1"});
  core.publish(1, large_word('a'));
  core.ask(3, large_word('a'));
  core.ask(4, large_word('a'), 2);
  REQUIRE(core.events_so_far() ==
          Words{"offer 2: aaaa", "published 1", "offer 3: aaaa", "lease 4"});
  CHECK(core.entries() == 0);
  for (const uint32_t id : {2, 3}) core.cache.accept(core, id);

  core.events();
  CHECK(core.entries() == 1);
  core.ask(5, large_word('a'));
  CHECK(core.events_so_far().empty());  // It is no longer in memory.
  CHECK(core.events() == Words{"offer 5: aaaa"});
  CHECK(std::tuple(core.count("compiles"), core.count("joined"), core.count("hits")) ==
        std::tuple(1U, 1U, 1U));
}

TEST_CASE("a builder waits for the write of a small result, and of a user's second large one") {
  const test::Lab lab;
  Core core("store");
  const Words words{"kiln", large_word('a'), large_word('b')};
  for (const uint32_t id : {0, 1, 2}) core.ask(id, words[id]);
  REQUIRE(core.events() == Words{"lease 0", "lease 1", "lease 2"});
  core.publish(0, words[0]);
  CHECK(core.events_so_far().empty());
  CHECK(core.events() == Words{"published 0"});
  for (const uint32_t id : {1, 2}) core.publish(id, words[id]);
  CHECK(core.events_so_far() == Words{"published 1"});
  CHECK(core.events() == Words{"published 2"});
  CHECK(core.entries() == 3);
}

}  // namespace
}  // namespace kiln::daemon
