// One member's directory, as `kiln farm init` writes it.
//
//   member.toml   its name, the servers, and the workers' public keys
//   ca.pem, cert.pem, key.pem
//   signing.pem   a worker's alone
#pragma once

#include <string>
#include <vector>

#include "cache/attestation.hpp"

namespace kiln::farm {

struct Membership {
  /// Throws, naming the file, if it will not do.
  static Membership load(const std::string& directory);

  /// Replies come below this, where no other member may listen.
  static std::string inbox_of(std::string_view name);

  std::string directory;
  std::string name{};
  std::vector<std::string> servers{};  ///< HOST:PORT
  cache::Keyring workers{};
};

}  // namespace kiln::farm
