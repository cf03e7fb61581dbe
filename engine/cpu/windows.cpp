#include "engine/cpu/windows.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "engine/cpu/tiles.hpp"

namespace kiln::engine::cpu {
namespace {

using Index = std::int64_t;

Index divide_down(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The range of `j` below `count` for which `j * stride + shift` lies inside `extent`.
std::pair<Index, Index> inside(Index count, Index stride, Index shift, Index extent) {
  const Index first = std::clamp<Index>(-divide_down(shift, stride), 0, count);
  return {first, std::clamp(divide_down(extent - 1 - shift, stride) + 1, first, count)};
}

/// Copies `count` elements, of which there are often only a few vectors' worth.
template <Index Step, class T>
void copy_row(T* __restrict to, const T* __restrict from, Index count) {
  constexpr Index lanes = 16 / sizeof(T);
  typedef T Vector __attribute__((vector_size(16), aligned(sizeof(T)), may_alias));
  const auto copy_vector = [&](Index at) {
    Vector vector;
#pragma GCC unroll 4
    for (Index lane = 0; lane < lanes; ++lane) vector[lane] = from[(at + lane) * Step];
    *reinterpret_cast<Vector*>(to + at) = vector;
  };
  for (Index at = 0; at + lanes < count; at += lanes) copy_vector(at);
  if (count >= lanes) return copy_vector(count - lanes);
  for (Index at = 0; at < count; ++at) to[at] = from[at * Step];
}

/// How to fill one plane from any channel. All outside the four bounds is padding.
struct PlaneCopy {
  Index rows;
  Index length;
  /// The distances in the image between the plane's rows, and between its columns.
  Index down;
  Index across;
  Index top = 0, bottom = 0, left = 0, right = 0;

  /// `image[start]` is the element at the top and the left.
  template <class T>
  void operator()(T* plane, const T* image, Index start) const {
    std::fill(plane, plane + top * length, T{0});
    std::fill(plane + bottom * length, plane + rows * length, T{0});
    if (top == bottom) return;

    const T* from = image + start;
    T* to = plane + top * length;
    const Index count = right - left, height = bottom - top;
    if (across == 1 && down == length) {
      // One copy takes all the rows, and what it puts in the padding is then cleared.
      std::memcpy(to + left, from, ((height - 1) * length + count) * sizeof(T));
    } else {
      for (Index row = 0; row < height; ++row) {
        T* const target = to + row * length + left;
        const T* const source = from + row * down;
        if (across == 1) {
          copy_row<1>(target, source, count);
        } else if (across == 2) {
          copy_row<2>(target, source, count);
        } else {
          for (Index each = 0; each < count; ++each) target[each] = source[each * across];
        }
      }
    }
    const auto clear = [to, step = length, height](Index column) {
#pragma GCC unroll 4
      for (Index row = 0; row < height; ++row) to[row * step + column] = 0;
    };
    for (Index column = 0; column < left; ++column) clear(column);
    for (Index column = right; column < length; ++column) clear(column);
  }
};

}  // namespace

Windows::Windows(Taps rows, Taps columns, Index channels, Index element_size)
    : rows_(std::move(rows)), columns_(std::move(columns)) {
  const auto [least, most] = std::ranges::minmax(rows_.shifts);
  least_quotient_ = divide_down(least, rows_.stride);
  extra_rows_ = divide_down(most, rows_.stride) - least_quotient_;
  for (const Index shift : rows_.shifts) {
    const Index phase = shift - divide_down(shift, rows_.stride) * rows_.stride;
    if (std::ranges::count(phases_, phase) == 0) phases_.push_back(phase);
  }
  const Index row_bytes =
      channels * std::ssize(phases_) * std::ssize(columns_.shifts) * width() * element_size;
  // A band that is too short would be mostly extra rows, or a tile's unused columns.
  constexpr Index least_positions = 128;
  const Index fitting = std::max({resident_bytes() / row_bytes - extra_rows_, extra_rows_,
                                  divide_up(least_positions, width())});
  band_rows_ = divide_up(rows_.results, divide_up(rows_.results, fitting));
  // An odd number of cache lines keeps the planes from competing for one set of the cache.
  const Index line = 64 / element_size;
  plane_size_ = (divide_up((band_rows_ + extra_rows_) * width(), line) | 1) * line;
}

Index Windows::bands() const { return divide_up(rows_.results, band_rows_); }

Index Windows::rows_in(Index band) const {
  return std::min(band_rows_, rows_.results - band * band_rows_);
}

Index Windows::taps() const { return std::ssize(rows_.shifts) * std::ssize(columns_.shifts); }

Index Windows::size(Index channels) const {
  return channels * std::ssize(phases_) * std::ssize(columns_.shifts) * plane_size_ +
         Tiles::most_bytes;
}

std::vector<Index> Windows::offsets(Index channels) const {
  const Index across = std::ssize(columns_.shifts);
  std::vector<Index> offsets;
  for (Index channel = 0; channel < channels; ++channel) {
    for (const Index shift : rows_.shifts) {
      const Index quotient = divide_down(shift, rows_.stride);
      const Index phase =
          std::ranges::find(phases_, shift - quotient * rows_.stride) - phases_.begin();
      for (Index column = 0; column < across; ++column) {
        const Index plane = (channel * std::ssize(phases_) + phase) * across + column;
        offsets.push_back(plane * plane_size_ + (quotient - least_quotient_) * width());
      }
    }
  }
  return offsets;
}

template <class T>
void Windows::stage(T* copies, const T* image, const Index* strides, Index channels,
                    Index band) const {
  const Index first_row = (band * band_rows_ + least_quotient_) * rows_.stride;
  const Index spacing = std::ssize(phases_) * std::ssize(columns_.shifts) * plane_size_;
  PlaneCopy copy{.rows = rows_in(band) + extra_rows_,
                 .length = width(),
                 .down = rows_.stride * strides[1],
                 .across = columns_.stride * strides[2]};
  for (const Index phase : phases_) {
    for (const Index shift : columns_.shifts) {
      std::tie(copy.left, copy.right) = inside(width(), columns_.stride, shift, columns_.extent);
      std::tie(copy.top, copy.bottom) =
          inside(copy.rows, rows_.stride, first_row + phase, rows_.extent);
      if (copy.left == copy.right) copy.bottom = copy.top;
      const Index start = (first_row + phase) * strides[1] + shift * strides[2] +
                          copy.top * copy.down + copy.left * copy.across;
      for (Index channel = 0; channel < channels; ++channel)
        copy(copies + channel * spacing, image, start + channel * strides[0]);
      copies += plane_size_;
    }
  }
}

template void Windows::stage(float*, const float*, const Index*, Index, Index) const;
template void Windows::stage(double*, const double*, const Index*, Index, Index) const;

}  // namespace kiln::engine::cpu
