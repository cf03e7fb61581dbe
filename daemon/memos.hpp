// Each user's stamp memo (toolchain/trace/memo.hpp). The daemon keeps them and never looks inside.
#pragma once

#include <sys/types.h>

#include <map>

#include "cache/store_directory.hpp"

namespace kiln::daemon {

class Memos {
 public:
  explicit Memos(const cache::StoreDirectory& directory) : directory_(directory) {}

  const Fd& of(uid_t user);
  /// So that the next daemon's clients need not hash their compilers again.
  void save() const;

 private:
  [[nodiscard]] std::string path_of(uid_t user) const;

  const cache::StoreDirectory& directory_;
  std::map<uid_t, Fd> tables_;
};

}  // namespace kiln::daemon
