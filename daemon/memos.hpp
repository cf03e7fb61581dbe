// Each user's stamp memo (toolchain/trace/memo.hpp). The daemon keeps them and never looks inside.
#pragma once

#include <sys/types.h>

#include <map>

#include "cache/store_directory.hpp"
#include "toolchain/trace/memo.hpp"

namespace kiln::daemon {

class Memos {
 public:
  /// Throws if no memo can be made, since no client could then be served.
  explicit Memos(const cache::StoreDirectory& directory) : directory_(directory) {
    toolchain::Memo::create();
  }

  const Fd& of(uid_t user);
  /// So that the next daemon's clients need not hash their compilers again.
  void save() const;

 private:
  [[nodiscard]] std::string path_of(uid_t user) const;

  const cache::StoreDirectory& directory_;
  std::map<uid_t, Fd> tables_;
};

}  // namespace kiln::daemon
