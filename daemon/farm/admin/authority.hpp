// Keys and certificates, as PEM files.
#pragma once

#include <string>

namespace kiln::farm {

/// A farm's own certificate authority.
class Authority {
 public:
  /// Its files are DIRECTORY/ca.pem and ca-key.pem, which are made if there are none.
  explicit Authority(std::string directory);

  /// Gives a directory ca.pem, and a cert.pem and key.pem for `name` unless it has them. With a
  /// `server`'s host name or address, they are good for serving there too. Returns the
  /// certificate's common name. That has a random part, so that no later one can revive it.
  std::string enrol(const std::string& directory, const std::string& name,
                    const std::string& server = "") const;

 private:
  std::string directory_;
};

/// Makes an Ed25519 key at `path`, unless there is one.
void ensure_signing_key(const std::string& path);

}  // namespace kiln::farm
