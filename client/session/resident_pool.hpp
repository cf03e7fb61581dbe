// The residents that a client keeps between NVRTC jobs. toolchain/resident/resident.hpp has more.
#pragma once

#include <list>
#include <memory>

#include "base/digest.hpp"
#include "client/session/fork_safe_channel.hpp"

namespace kiln::client {

/// Destroying this ends the resident.
struct ResidentHandle {
  ResidentHandle(const Digest& its_key, pid_t its_process, Fd socket)
      : key(its_key), process(its_process), channel([&] { return std::move(socket); }) {}

  Digest key;
  pid_t process;
  ForkSafeChannel channel;
};

/// Thread-safe.
class ResidentPool {
 public:
  /// The resident with this key that was used last, or null.
  std::unique_ptr<ResidentHandle> borrow(const Digest& key);
  void give_back(std::unique_ptr<ResidentHandle> resident);

 private:
  std::list<std::unique_ptr<ResidentHandle>> idle_;
};

}  // namespace kiln::client
