// A bundle, and what the daemon and the commands then read of its entries.
//
// No fuzzer gets past a checksum, so each input is tried as a file that lacks only that, and as the
// bytes that a sound file unpacks to.

#include <zstd.h>

#include "base/text.hpp"
#include "cache/attestation.hpp"
#include "cache/bundle.hpp"
#include "cache/key.hpp"
#include "daemon/build.hpp"
#include "fuzz/support.hpp"
#include "toolchain/comparison.hpp"
#include "toolchain/revival.hpp"

namespace kiln::fuzz {
namespace {

void use(const cache::Traveller& entry) {
  schema::OutcomeT outcome;
  outcome.trace = *entry.parcel.trace;
  outcome.report = *entry.parcel.report;
  std::vector<Fd> outputs;
  for (const auto& output : entry.parcel.outputs) outputs.push_back(output->duplicate());
  daemon::Build::check(std::move(outcome), std::move(outputs));

  auto recipe = schema::decode<schema::Recipe>(entry.recipe, "recipe");
  daemon::Subject::of(recipe);
  cache::key_of(*schema::view<schema::Recipe>(entry.recipe, "recipe").request(),
                cache::Scope::of_user(1));
  const toolchain::Outline before(recipe);
  toolchain::retarget(recipe, std::array<std::string, 2>{"sm_90", "znver3"},
                      std::array<std::string, 1>{"clang"});
  expect(!toolchain::Outline(recipe).changes_from(before).empty(), "there is always a cause");
  cache::verify(entry.attestation, {Digest{}});
}

void read(std::string file) try {
  file += bytes_of(Digest::of(file));
  cache::BundleReader reader(file, size_t{16} << 20);
  while (const auto entry = reader.next()) {
    try {
      use(*entry);
    } catch (const std::runtime_error&) {
      continue;
    }
  }
} catch (const std::runtime_error&) {
  return;
}

}  // namespace

void try_input(std::string_view input) {
  read(std::string(input));
  std::string packed(ZSTD_compressBound(input.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), input.data(), input.size(), -5));
  read("kiln bundle 1\n" + packed);
}

}  // namespace kiln::fuzz
