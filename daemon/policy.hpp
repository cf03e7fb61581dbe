// Who may do what, and how much of it.
#pragma once

#include <vector>

#include "base/settings.hpp"
#include "cache/key.hpp"
#include "cache/store.hpp"

namespace kiln::daemon {

/// Who is at the other end of a connection, by the kernel's word.
struct Peer {
  uid_t user;
  std::vector<gid_t> groups{};
};

/// A private daemon has one user, who has no limits but the daemon's own.
class Policy {
 public:
  /// Throws if the settings name a group that does not exist.
  Policy(const Settings& settings, bool system);

  [[nodiscard]] bool is_system() const { return system_; }
  /// Throws unless the daemon serves this user.
  void admit(uid_t user) const;
  /// Root, or the daemon's own account.
  [[nodiscard]] static bool is_administrator(uid_t user);
  /// Where the results of the compilers that this peer runs are filed.
  [[nodiscard]] cache::Scope scope_of(const Peer& peer) const;

  cache::Caps caps;
  uint64_t max_all_connections;
  // For each user.
  uint64_t max_connections = UINT64_MAX;
  uint64_t max_tickets = UINT64_MAX;
  uint64_t max_held_bytes = uint64_t{1} << 30;  ///< Of messages on their way in or out.

 private:
  bool system_;
  std::vector<gid_t> trusted_groups_;
};

cache::Caps caps_of(const Settings& settings, bool system);

}  // namespace kiln::daemon
