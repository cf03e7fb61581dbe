// The right to use a store's directory.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace kiln::cache {

inline constexpr unsigned store_format = 1;

/// What a damaged file is renamed to.
inline std::string aside(const std::string& path) { return path + ".damaged"; }

struct StoreInUse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Holds a lock that the kernel releases when the process ends, however it ends.
class StoreDirectory {
 public:
  /// Creates the directory if need be. Throws StoreInUse if another process has it. Throws, and
  /// changes nothing, if it is on a network, is from a newer Kiln, or is not a store.
  explicit StoreDirectory(std::string path);

  [[nodiscard]] std::string operator/(std::string_view name) const;
  /// False once the directory has been removed or replaced.
  [[nodiscard]] bool is_in_place() const;
  /// On its file system.
  [[nodiscard]] uint64_t free_bytes() const;
  /// Renames a damaged file to NAME.damaged, so that a new one can be made.
  void set_aside(std::string_view name) const;

 private:
  void check_format() const;

  std::string path_;
  Fd lock_;
};

}  // namespace kiln::cache
