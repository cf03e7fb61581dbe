// A parameter's elements, and the locks that keep calls from seeing them change.
#pragma once

#include <pthread.h>

#include <optional>
#include <span>
#include <string>

#include <kiln/tensor.hpp>

namespace kiln::engine {

struct Cell {
  const std::string name;
  const DType dtype;
  const Shape shape;
  /// Whether it is a random array's key, which each call that uses it increases by one.
  const bool is_counter;
  /// Dense, and on the device that used it last. Only a holder of a Turn may touch it.
  std::optional<Tensor> tensor;
  /// It prefers writers, so that busy readers cannot stop training.
  pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

/// The right to use some cells. `fork` waits until there are no turns, so a child finds every
/// parameter whole, and no lock held that a call takes, in the engine or in OpenBLAS.
class Turn {
 public:
  struct Claim {
    Cell* cell;
    bool writes;
  };

  /// `claims` are in order of the cells' addresses, and outlive the turn.
  explicit Turn(std::span<const Claim> claims);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  std::span<const Claim> claims_;
};

}  // namespace kiln::engine
