#include "engine/graph/cell.hpp"

namespace kiln::engine {
namespace {

constexpr pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

/// Turns hold it for reading, and `fork` for writing.
pthread_rwlock_t fork_gate = unlocked;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&fork_gate); },
                   [] { pthread_rwlock_unlock(&fork_gate); }, [] { fork_gate = unlocked; });

}  // namespace

Turn::Turn(std::span<const Claim> claims) : claims_(claims) {
  pthread_rwlock_rdlock(&fork_gate);
  for (const auto& [cell, writes] : claims_) {
    (writes ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&cell->lock);
  }
}

Turn::~Turn() {
  for (const Claim& claim : claims_) pthread_rwlock_unlock(&claim.cell->lock);
  pthread_rwlock_unlock(&fork_gate);
}

}  // namespace kiln::engine
