// Lays a band of an image out so that a tile kernel can read its windows in place.
//
// For each column of the filter there is a copy of each channel, shifted and thinned to the width
// of the result, with its padding. What one element of the filter meets in the whole band is then
// one run of adjacent elements. The filter's rows share a copy unless the stride tells them apart.
// So it takes the filter's width times the band's memory, where a matrix of windows takes its area.
#pragma once

#include <cstdint>
#include <vector>

namespace kiln::engine::cpu {

/// Along one axis, result `j` and tap `t` meet the element `j * stride + shifts[t]`, or else a zero
/// if that is outside.
struct Taps {
  std::int64_t extent;
  std::int64_t results;
  std::int64_t stride;
  std::vector<std::int64_t> shifts;
};

class Windows {
 public:
  using Index = std::int64_t;

  /// Chooses the band so that its copies of this many channels stay in the cache.
  Windows(Taps rows, Taps columns, Index channels, Index element_size);

  /// How many rows of results a band has, but for the last.
  [[nodiscard]] Index band_rows() const { return band_rows_; }
  [[nodiscard]] Index bands() const;
  [[nodiscard]] Index rows_in(Index band) const;
  [[nodiscard]] Index width() const { return columns_.results; }
  [[nodiscard]] Index taps() const;

  /// How many elements the copies of some channels take. A kernel may read a little past the last.
  [[nodiscard]] Index size(Index channels) const;
  /// Where the run of each channel, filter row and filter column starts.
  [[nodiscard]] std::vector<Index> offsets(Index channels) const;

  /// Copies a band. `strides` are those of the channels, rows and columns of `image`.
  template <class T>
  void stage(T* copies, const T* image, const Index* strides, Index channels, Index band) const;

 private:
  Taps rows_;
  Taps columns_;
  /// The distinct remainders of the rows' shifts by their stride, and the range of the quotients.
  std::vector<Index> phases_;
  Index least_quotient_;
  Index extra_rows_;
  Index band_rows_;
  Index plane_size_;
};

}  // namespace kiln::engine::cpu
