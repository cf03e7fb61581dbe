// How the store compresses its blobs.

#include "cache/compression.hpp"

#include <catch2/catch.hpp>

#include "base/files.hpp"
#include "base/memory.hpp"
#include "cache/store/store.hpp"
#include "tests/support/lab.hpp"

namespace kiln::cache {
namespace {

using test::noise;

constexpr uint64_t block = 4096;

struct Fixture {
  Entry add(const std::string& name, const std::string& trace, const std::string& output = "",
            uid_t owner = 0) {
    store.publish({.key = Digest::of(name),
                   .trace = trace,
                   .report = "",
                   .recipe = "",
                   .outputs = {output},
                   .owner = owner},
                  1);
    return store.get({Digest::of(name), Digest::of(trace)}).value();
  }
  [[nodiscard]] uint64_t disk_size(const std::string& bytes) const {
    return store.blobs().size_of(Digest::of(bytes)).value_or(0);
  }
  [[nodiscard]] bool reads(const std::string& bytes) const {
    const Fd sealed = store.blobs().read_sealed(Digest::of(bytes));
    return sealed && Mapping::of_frozen(sealed).bytes() == bytes &&
           store.blobs().read(Digest::of(bytes)) == bytes;
  }

  test::Lab lab;
  Store store{"store", {uint64_t{1} << 30, 100}, false};
};

TEST_CASE_METHOD(Fixture,
                 "a blob is compressed if that saves room, and is charged for what it takes") {
  const std::string text(1 << 20, 'x');
  const std::string packed = noise(3 * block);
  add("text", "", text);
  add("packed", "", packed);
  CHECK((reads(text) && reads(packed)));
  CHECK(disk_size(text) == block);
  CHECK(read_file(store.blobs().path_of(Digest::of(packed))) == packed);
  CHECK(store.totals().bytes == 4 * block);
}

TEST_CASE_METHOD(Fixture, "an output that looks like a compressed blob is served as it is") {
  const std::string other = noise(100);
  add("other", "", other);
  for (const std::string& output :
       {compress("inside"),
        concat("kiln delta\n", bytes_of(Digest::of(other)), compress("x", other)),
        std::string("kiln delta\n")}) {
    add("k", "", output);
    CHECK(reads(output));
  }
}

TEST_CASE_METHOD(Fixture,
                 "a trace like an earlier one takes a block, and outlasts that one's entry") {
  const std::string first = noise(20 * block);
  const std::string second = first + "one more header";
  const Entry base = add("first", first);
  const Entry entry = add("second", second);
  CHECK(disk_size(second) == block);
  store.remove(std::array{base.id}, "removed");
  for (unsigned shard = 0; shard < Blobs::shards; ++shard) CHECK(store.sweep(shard) == 0);
  CHECK(reads(second));

  const Entry twin = add("twin", second);
  store.remove(std::array{entry.id}, "removed");
  CHECK(reads(second));
  store.remove(std::array{twin.id}, "removed");
  CHECK(std::tuple(disk_size(first), store.totals().bytes) == std::tuple(0U, 0U));
}

TEST_CASE_METHOD(Fixture, "a trace has no base that is unlike it, or another user's") {
  const std::string first = noise(20 * block);
  add("first", first);
  CHECK(add("other user's", first + '2', "", 1).bases.empty());
  CHECK(add("unlike", noise(20 * block, 2)).bases.empty());
}

TEST_CASE_METHOD(Fixture, "damage to a base is a miss, and the next build stores its trace anew") {
  const std::string first = noise(20 * block);
  const std::string second = first + '2';
  const Entry base = add("first", first);
  const Entry entry = add("second", second);
  const std::string self =
      concat("kiln delta\n", bytes_of(Digest::of(second)), compress(first, second));
  test::write(store.blobs().path_of(Digest::of(first)), GENERATE_REF(std::string("x"), self));
  CHECK_FALSE(store.is_sound(entry));
  CHECK_FALSE(reads(second));

  const Entry again = add("again", second);
  CHECK(reads(second));
  store.remove(std::array{base.id, again.id, entry.id}, "removed");
  CHECK(store.totals().bytes == 0);
}

}  // namespace
}  // namespace kiln::cache
