// Damage to the files that record a store's entries, and to its ledger.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <random>

#include <catch2/catch.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cache/ledger/ledger.hpp"
#include "cache/store/format1.hpp"
#include "cache/store/store.hpp"
#include "schema/codec.hpp"
#include "tests/support/lab.hpp"

namespace kiln::cache {
namespace {

namespace fs = std::filesystem;

constexpr Caps caps{1 << 30, 1000};

EntryId id_of(int number) { return {Digest::of(concat(number)), Digest::of("trace")}; }

void add(Store& store, int number) {
  store.publish({id_of(number).key, "trace", "report", "recipe", {"output"}}, now());
}

/// Writes in place, so that a process which has the file open sees the change.
void overwrite(const std::string& path, uint64_t offset, std::string_view bytes) {
  const Fd file = open_file(path, O_WRONLY);
  REQUIRE(pwrite(file.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes));
}

void flip(const std::string& path, uint64_t offset) {
  overwrite(path, offset, std::string(1, static_cast<char>(~read_file(path).at(offset))));
}

void copy_store(const std::string& from, const std::string& to) {
  fs::remove_all(to);
  fs::copy(from, to, fs::copy_options::recursive);
}

uint64_t lost_entries(const Store& store) {
  uint64_t lost = 0;
  for (const Damage& damage : store.directory().damage().all()) lost += damage.lost_entries;
  return lost;
}

/// Entries 1 to 40, of which 1 and 2 are pinned. Entry 0 was removed, and 3 was unpinned.
void fill(Store& store) {
  for (int number = 0; number <= 40; ++number) add(store, number);
  store.remove(std::array{id_of(0)}, "removed");
  store.pin(0, "night", std::array{id_of(1), id_of(2), id_of(3)});
  store.unpin(std::array{Pin{id_of(3), 0, "night"}});
  store.record_caps("caps");
}

void require_whole(Store& store) {
  for (int number = 0; number <= 40; ++number) {
    const std::vector<Entry> found = store.find(id_of(number).key, 0);
    REQUIRE(found.size() == (number == 0 ? 0 : 1));
    REQUIRE((found.empty() || found[0].pinned == (number <= 2)));
  }
  REQUIRE(store.pins(0, "night").size() == 2);
  REQUIRE(store.recorded_caps() == "caps");
  REQUIRE((store.totals().entries == 40 && store.totals().bytes == 4 * 4096));
  REQUIRE(store.sweep(Digest::of("output").bytes[0]) == 0);
  REQUIRE(lost_entries(store) == 0);
}

TEST_CASE("no damage to the index, its log or the journal, open or closed, loses anything") {
  const test::Lab lab;
  const std::string name = GENERATE("index", "index-wal", "entries");
  const std::string when = GENERATE("open", "closed", "killed");
  if (name == "index-wal" && when == "closed") return;
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    INFO(name << ", " << when << ", round " << round);
    fs::remove_all("store");
    std::optional<Store> store(std::in_place, "store", caps, false);
    fill(*store);
    if (when == "killed") copy_store("store", "image");
    if (when != "open") store.reset();
    if (when == "killed") copy_store("image", "store");

    const std::string path = "store/" + name;
    const uint64_t offset = round < 10 ? round * 2 : random() % fs::file_size(path);
    if (round < 2) {
      round == 0 ? void(fs::remove(path)) : fs::resize_file(path, 0);
    } else if (round < 22) {
      flip(path, offset);
    } else {
      round < 26 ? fs::resize_file(path, offset) : overwrite(path, offset, std::string(5000, 'x'));
    }
    if (!store) store.emplace("store", caps, false);
    store->release_memory();
    require_whole(*store);
    add(*store, 40);
    store->check_records();
    if (name == "entries") REQUIRE(store->directory().damage().all().size() == 1);
    REQUIRE(store->check_records());

    // Each copy is whole again, so the other can go.
    store.reset();
    fs::remove(name == "entries" ? "store/index" : "store/entries");
    require_whole(store.emplace("store", caps, false));
  }
}

TEST_CASE("after a rebuild of the index has failed, a check tries again at once") {
  const test::Lab lab;
  Store store("store", caps, false);
  fill(store);
  store.release_memory();
  fs::resize_file("store/index", 0);
  {
    const test::RefusedWrites refused;
    // The pause grows with the attempt's time. This makes it outlast the test.
    std::signal(SIGXFSZ, [](int) {
      sleep(1);
      std::signal(SIGXFSZ, SIG_IGN);
    });
    CHECK_THROWS(store.find(id_of(1).key, 0));
  }
  CHECK_THROWS_WITH(store.find(id_of(1).key, 0), Catch::Contains("could not be rebuilt yet"));
  CHECK_FALSE(store.check_records());
  require_whole(store);
}

TEST_CASE("with the index gone too, a damaged record loses its own entry, and that is counted") {
  const test::Lab lab;
  std::optional<Store> store(std::in_place, "store", caps, false);
  fill(*store);
  store.reset();
  fs::remove("store/index");
  flip("store/entries", read_file("store/entries").find(bytes_of(id_of(20).key)) + 100);
  for (int start = 0; start < 2; ++start) {
    store.emplace("store", caps, false);
    CHECK(store->totals().entries == 39);
    CHECK_FALSE(store->get(id_of(20)));
    CHECK(store->pins(0, "night").size() == 2);
    CHECK(lost_entries(*store) == 1);
  }
}

TEST_CASE("the journal stays small however often entries are used, and keeps their last use") {
  const test::Lab lab;
  std::optional<Store> store(std::in_place, "store", caps, false);
  fill(*store);
  for (Time time = 1; time <= 3000; ++time) store->record_uses(std::array{Use{id_of(5), time}});
  CHECK(fs::file_size("store/entries") < 400'000);
  store.reset();
  fs::remove("store/index");
  require_whole(store.emplace("store", caps, false));
  CHECK(store->get(id_of(5)).value_or(Entry{}).used == 3000);
}

TEST_CASE(
    "a store of format 1 keeps its entries and pins, whichever page of its index is damaged") {
  const test::Lab lab;
  test::must("tar --no-same-owner -xf " KILN_SOURCE_DIR
             "/tests/releases/0.1/store.tar.gz && mv store old");
  const std::string sound = read_file("old/index");
  const Format1Index expected = read_format1_index(sound);
  REQUIRE((expected.entries.size() == 2 && !expected.is_damaged));
  const size_t pinned = std::ranges::count(expected.entries, true, &Entry::pinned);
  REQUIRE(pinned != 0);
  std::vector<size_t> offsets{16, 41, 128, 144, 4096 + 16, 4096 + 128, 4096 + 144};
  for (size_t page = 0; page < sound.size(); page += 4096) offsets.push_back(page + 12);
  for (const size_t offset : offsets) {
    INFO("at " << offset);
    copy_store("old", "store");
    flip("store/index", offset);
    for (int start = 0; start < 2; ++start) {
      const Store store("store", caps, false);
      for (const Entry& entry : expected.entries) REQUIRE(store.get(entry.id));
      REQUIRE(store.pins(std::nullopt).size() == pinned);
      REQUIRE(store.totals().bytes == 24576);
      if (offset == 16) REQUIRE_FALSE(store.directory().damage().all().empty());
      fs::remove("store/index");
    }
  }

  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string damaged = sound.substr(0, round % 4 == 0 ? random() % sound.size() : sound.size());
    for (int count = 0; count < 200; ++count) damaged[random() % damaged.size()] = random();
    const Format1Index read = read_format1_index(damaged);
    REQUIRE((read.entries.size() == 2 || read.is_damaged));
  }

  copy_store("old", "store");
  fs::remove("store/index");
  CHECK(Store("store", caps, false).directory().damage().all().size() == 1);
}

TagBatch tagged(const std::string& tag, int first, int count) {
  TagBatch batch;
  for (int number = first; number < first + count; ++number) {
    batch.records.push_back({0, tag, {}});
    batch.records.back().use.key = schema::hash_cast(id_of(number).key);
  }
  return batch;
}

TEST_CASE("a damaged page of the ledger loses its own rows, and their tag is known to lack them") {
  const test::Lab lab;
  const Store store("store", caps, false);
  std::optional<Ledger> ledger(std::in_place, store.directory());
  ledger->write(tagged("early", 0, 500), {});
  ledger->write(tagged("hit", 500, 500), {});
  ledger->write(tagged("late", 1000, 500), {});
  ledger.reset();
  const std::string bytes = read_file("store/ledger.sqlite");
  for (const int number : {600, 900}) {
    for (size_t at = 0; (at = bytes.find(id_of(number).key.hex(), at)) != std::string::npos; ++at)
      overwrite("store/ledger.sqlite", at / 4096 * 4096, std::string(4096, '\0'));
  }
  ledger.emplace(store.directory());
  REQUIRE_FALSE(ledger->file().is_sound());
  ledger->file().repair();
  CHECK(ledger->file().is_sound());
  for (const char* name : {"early", "late"}) CHECK(ledger->read_tag(0, name).uses.size() == 500);
  const Tag tag = ledger->read_tag(0, "hit");
  CHECK(tag.uses.size() + tag.forgotten == 500);
  CHECK((tag.forgotten >= 2 && tag.forgotten <= 60));
  CHECK(store.directory().damage().all().size() == 1);
}

TEST_CASE("the ledger forgets tags whole, never a pinned one, and knows what a tag lacks") {
  const test::Lab lab;
  const Store store("store", caps, false);
  Ledger ledger(store.directory(), 50);
  const auto write = [&](const std::string& tag, int first, int count) {
    ledger.write(tagged(tag, first, count),
                 [](uid_t, const auto& name) { return name == "pinned"; });
  };
  const auto sizes = [&](const std::string& name) {
    const Tag tag = ledger.read_tag(0, name);
    return concat(tag.uses.size(), '+', tag.forgotten);
  };
  for (const char* tag : {"pinned", "busy", "idle", "busy"}) write(tag, 0, 10);
  write("new", 0, 22);
  CHECK(std::array{sizes("pinned"), sizes("busy"), sizes("idle"), sizes("new")} ==
        std::array<std::string, 4>{"10+0", "10+0", "0+10", "22+0"});
  write("idle", 10, 1);
  CHECK(sizes("idle") == "1+10");
  write("large", 0, 900);
  CHECK(sizes("large") == "900+0");
  write("large", 900, 200);
  CHECK(sizes("large") == "1000+100");
}

}  // namespace
}  // namespace kiln::cache
