#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace kiln::engine {

struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }
};

using HostMemory = std::unique_ptr<void, FreeMemory>;

/// Uninitialised memory that is aligned for any vector, and is on huge pages if it is large enough
/// to gain from them. Never null: throws std::bad_alloc.
HostMemory allocate_host(std::size_t bytes);

}  // namespace kiln::engine
