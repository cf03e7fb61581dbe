#include "client/session/resident_pool.hpp"

#include <algorithm>

namespace kiln::client {

// Handles are destroyed outside the lock, because their channels take it too.

std::unique_ptr<ResidentHandle> ResidentPool::borrow(const Digest& key) {
  const std::lock_guard lock(fork_mutex());
  const auto found = std::ranges::find_if(idle_, [&](const auto& resident) {
    return resident->key == key && resident->channel.socket();  // A fork closes it.
  });
  if (found == idle_.end()) return nullptr;
  std::unique_ptr<ResidentHandle> resident = std::move(*found);
  idle_.erase(found);
  return resident;
}

void ResidentPool::give_back(std::unique_ptr<ResidentHandle> resident) {
  constexpr size_t max_idle = 4;  // Each has about 130 MB.
  std::unique_ptr<ResidentHandle> oldest;
  const std::lock_guard lock(fork_mutex());
  idle_.push_front(std::move(resident));
  if (idle_.size() <= max_idle) return;
  oldest = std::move(idle_.back());
  idle_.pop_back();
}

}  // namespace kiln::client
