// The residents that a connection keeps between NVRTC jobs. toolchain/resident/resident.hpp has
// more.
#pragma once

#include <algorithm>
#include <list>
#include <memory>

#include "base/digest.hpp"
#include "client/session/fork_safe_channel.hpp"

namespace kiln::client {

/// Destroying this ends the resident.
struct Resident {
  Resident(const Digest& its_key, pid_t its_process, Fd socket)
      : key(its_key), process(its_process), channel([&] { return std::move(socket); }) {}

  Digest key;
  pid_t process;
  ForkSafeChannel channel;
};

class Residents {
 public:
  /// The one with this key that was used last, or null.
  std::unique_ptr<Resident> take(const Digest& key) {
    const auto found = std::ranges::find(idle_, key, &Resident::key);
    if (found == idle_.end()) return nullptr;
    std::unique_ptr<Resident> taken = std::move(*found);
    idle_.erase(found);
    return taken->channel.socket() ? std::move(taken) : nullptr;  // A fork closes it.
  }

  void give_back(std::unique_ptr<Resident> resident) {
    constexpr size_t most = 4;  // Each has about 130 MB.
    if (!resident) return;
    idle_.push_front(std::move(resident));
    if (idle_.size() > most) idle_.pop_back();
  }

 private:
  std::list<std::unique_ptr<Resident>> idle_;
};

}  // namespace kiln::client
