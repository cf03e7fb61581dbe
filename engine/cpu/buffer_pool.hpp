#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include <kiln/tensor.hpp>

#include "engine/tensor/memory.hpp"

namespace kiln::engine::cpu {

/// Memory for one function's results and intermediates. Thread-safe, and usable after `fork`.
///
/// malloc hands large blocks back to the system, and faulting them in again costs more than most
/// kernels do. Here a tensor's memory returns to the pool when its last copy goes, or is freed if
/// the pool has gone first.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  /// How many calls a buffer may sit unused before it is freed.
  static constexpr std::uint64_t patience = 8;

  /// Dense, row-major and uninitialised.
  Tensor allocate(DType dtype, Shape shape);

  /// Counts a call, and frees the buffers that recent calls had no use for.
  void age();

  [[nodiscard]] std::size_t idle_bytes() const;

 private:
  struct Idle {
    HostMemory memory;
    std::uint64_t since;
  };

  HostMemory take(std::size_t capacity);
  void put_back(HostMemory memory, std::size_t capacity);

  /// By capacity, oldest first.
  std::unordered_map<std::size_t, std::vector<Idle>> idle_;
  std::uint64_t calls_ = 0;
};

}  // namespace kiln::engine::cpu
