#include "engine/tensor/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace kiln::engine {

HostMemory allocate_host(std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = 2 << 20;
  const bool huge = bytes >= huge_page;

  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? huge_page : cache_line, std::max(bytes, cache_line)) != 0) {
    throw std::bad_alloc();
  }
  // Only advice: a system without huge pages refuses it, and the memory works all the same.
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return HostMemory(memory);
}

}  // namespace kiln::engine
