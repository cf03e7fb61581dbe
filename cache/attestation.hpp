// A worker's word for a result, which can be checked wherever it goes. schema/farm.fbs has its
// form.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>

#include "base/digest.hpp"
#include "schema/farm_generated.h"

struct evp_pkey_st;

namespace kiln::cache {

/// Ed25519 public keys, which are as long as digests and are written like them.
using Keyring = std::set<Digest>;

/// Adds a key in hexadecimal. Throws if it is not one.
void add_key(Keyring& keyring, std::string_view hex);

schema::Part part_of(std::string_view bytes);
/// Whether these are the very parts that the claim lists.
bool is_claimed(const schema::ClaimT& claim, std::span<const std::string_view> parts);

/// For any number of threads.
class Signer {
 public:
  /// From a file with an Ed25519 private key in PEM.
  explicit Signer(const std::string& path);

  [[nodiscard]] Digest public_key() const;
  /// An encoded Attestation.
  [[nodiscard]] std::string attest(const schema::ClaimT& claim) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
};

/// The claim, if one of these keys signed it. Otherwise it throws, saying what is wrong.
schema::ClaimT verify(std::string_view attestation, const Keyring& keyring);

}  // namespace kiln::cache
