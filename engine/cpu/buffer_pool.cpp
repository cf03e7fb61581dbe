#include "engine/cpu/buffer_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "engine/tensor/storage.hpp"

namespace kiln::engine::cpu {
namespace {

// All pools share one lock, so that `fork` can take it and no child inherits a pool in mid-change.
std::mutex pools_mutex;

// Registered early, so that `fork` takes the lock only after it has waited for calls, which need
// it.
[[gnu::constructor(1000)]] void register_fork_handlers() {
  pthread_atfork([] { pools_mutex.lock(); }, [] { pools_mutex.unlock(); },
                 [] { pools_mutex.unlock(); });
}

/// Rounds up by at most an eighth, so that calls of nearly equal size share buffers.
std::size_t capacity_for(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 64);
  return (bytes + step - 1) / step * step;
}

}  // namespace

Tensor BufferPool::allocate(DType dtype, Shape shape) {
  const std::size_t capacity = capacity_for(byte_count(dtype, shape));
  HostMemory memory = take(capacity);
  if (!memory) memory = allocate_host(capacity);

  auto recycle = [home = weak_from_this(), capacity](void* released) {
    HostMemory owned(released);
    if (const auto pool = home.lock()) pool->put_back(std::move(owned), capacity);
  };
  return Storage::adopt(dtype, std::move(shape), {memory.release(), std::move(recycle)});
}

void BufferPool::age() {
  std::vector<HostMemory> freed_after_unlocking;
  const std::scoped_lock lock(pools_mutex);
  ++calls_;
  for (auto& [capacity, buffers] : idle_) {
    auto kept = buffers.begin();
    for (; kept != buffers.end() && calls_ - kept->since > patience; ++kept) {
      freed_after_unlocking.push_back(std::move(kept->memory));
    }
    buffers.erase(buffers.begin(), kept);
  }
}

std::size_t BufferPool::idle_bytes() const {
  const std::scoped_lock lock(pools_mutex);
  std::size_t total = 0;
  for (const auto& [capacity, buffers] : idle_) total += capacity * buffers.size();
  return total;
}

HostMemory BufferPool::take(std::size_t capacity) {
  const std::scoped_lock lock(pools_mutex);
  std::vector<Idle>& buffers = idle_[capacity];
  if (buffers.empty()) return nullptr;
  // The newest is the likeliest to be in cache, and taking it lets a surplus grow old.
  HostMemory memory = std::move(buffers.back().memory);
  buffers.pop_back();
  return memory;
}

void BufferPool::put_back(HostMemory memory, std::size_t capacity) {
  const std::scoped_lock lock(pools_mutex);
  idle_[capacity].push_back({std::move(memory), calls_});
}

}  // namespace kiln::engine::cpu
