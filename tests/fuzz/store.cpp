// A store's files: the journal and its records, a compressed blob, and an index of format 1.

#include "base/files.hpp"
#include "cache/compression.hpp"
#include "cache/store/format1.hpp"
#include "cache/store/records.hpp"
#include "cache/store/store_directory.hpp"
#include "fuzz/support.hpp"

namespace kiln::fuzz {

void try_input(std::string_view input) {
  using namespace cache;
  static const StoreDirectory directory(scratch() + "/store");
  replace_file(directory.path(journal_name), input, 0600);
  Contents contents;
  const auto reading = Journal(directory, false).read([&](uint64_t, auto key, auto value) {
    contents.add(key, value);
  });
  expect(reading.end.bytes <= input.size(), "a journal ends within its file");

  // No fuzzer gets past a record's checksum, so the input is also tried as a sound record.
  for (const size_t key_size :
       {record_key(EntryId{}).size(), record_key(Pin{}).size(), size_t{1}}) {
    if (input.size() >= key_size) contents.add(input.substr(0, key_size), input.substr(key_size));
  }
  contents.reconcile_pins();

  constexpr size_t most_bytes = 1 << 20;
  expect(decompress(input, most_bytes).value_or("").size() <= most_bytes, "a blob has a limit");
  const std::string_view base = input.substr(input.size() / 2);
  expect(decompress(compress(input, base), input.size(), base) == input, "a blob comes back");
  read_format1_index(input);
}

}  // namespace kiln::fuzz
