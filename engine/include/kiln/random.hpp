#pragma once

#include <cstdint>

#include <kiln/export.h>
#include <kiln/shape.hpp>
#include <kiln/value.hpp>

namespace kiln {

/// A source of random arrays, which are independent of each other.
///
/// Each one changes with every call of a function that uses it, as if it had an update, and with
/// every step of a scan whose body made it. Its numbers depend only on the seed, on how many arrays
/// the stream made before it and on those counts. One thread at a time may use a stream.
class KILN_EXPORT RandomStream {
 public:
  explicit RandomStream(std::uint64_t seed) : seed_(seed) {}

  /// From 0 up to but not including 1.
  Value uniform(const Extents& extents, DType dtype, Location location = {});
  /// With mean 0 and variance 1.
  Value normal(const Extents& extents, DType dtype, Location location = {});
  /// Booleans that are true with `probability`, which broadcasts to the extents.
  Value bernoulli(const Extents& extents, const Value& probability, Location location = {});

 private:
  std::uint64_t seed_;
  std::uint64_t arrays_ = 0;
};

}  // namespace kiln
