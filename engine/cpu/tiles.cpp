#include "engine/cpu/tiles.hpp"

#include <unistd.h>

#include <cstring>

#include "engine/cpu/thread_pool.hpp"

namespace kiln::engine::cpu {
namespace {

using Index = std::int64_t;

/// Copies whole panels from strips whose elements lie side by side already. A few rows at a time,
/// both the reads and the writes are long runs.
template <class T, Index Width>
void copy_panels(T* panels, const Strips<T>& strips, Index count) {
  constexpr Index band = 8;
  for (Index first = 0; first < strips.depth; first += band) {
    const Index rows = std::min(band, strips.depth - first);
    for (Index panel = 0; panel < count; ++panel) {
      T* to = panels + (panel * strips.depth + first) * Width;
      const T* from = strips.data + first * strips.step + panel * Width;
      for (Index row = 0; row < rows; ++row) {
        __builtin_prefetch(from + (row + 2 * band) * strips.step);
        std::memcpy(to + row * Width, from + row * strips.step, Width * sizeof(T));
      }
    }
  }
}

template <class T>
bool copy_panels(T* panels, const Strips<T>& strips, Index count, Index width) {
  switch (width) {
    case 4: copy_panels<T, 4>(panels, strips, count); return true;
    case 6: copy_panels<T, 6>(panels, strips, count); return true;
    case 8: copy_panels<T, 8>(panels, strips, count); return true;
    case 16: copy_panels<T, 16>(panels, strips, count); return true;
    case 32: copy_panels<T, 32>(panels, strips, count); return true;
    default: return false;
  }
}

/// Copies the first `depth` elements of four strips, whose own elements are adjacent, into four
/// columns. `depth` is a multiple of four.
template <class T>
void transpose_four(T* to, Index width, const T* from, Index spacing, Index depth) {
  typedef T Four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));
  for (Index k = 0; k < depth; k += 4, from += 4, to += 4 * width) {
    const auto row = [&](Index which) -> const Four& {
      return *reinterpret_cast<const Four*>(from + which * spacing);
    };
    __builtin_prefetch(from + (8 + k / 4 % 4) * spacing);
    const Four a = row(0), b = row(1), c = row(2), d = row(3);
    const Four ab01{a[0], b[0], a[1], b[1]}, ab23{a[2], b[2], a[3], b[3]};
    const Four cd01{c[0], d[0], c[1], d[1]}, cd23{c[2], d[2], c[3], d[3]};
    *reinterpret_cast<Four*>(to) = Four{ab01[0], ab01[1], cd01[0], cd01[1]};
    *reinterpret_cast<Four*>(to + width) = Four{ab01[2], ab01[3], cd01[2], cd01[3]};
    *reinterpret_cast<Four*>(to + 2 * width) = Four{ab23[0], ab23[1], cd23[0], cd23[1]};
    *reinterpret_cast<Four*>(to + 3 * width) = Four{ab23[2], ab23[3], cd23[2], cd23[3]};
  }
}

template <class T>
void gather_panel(T* panel, const Strips<T>& strips, Index width) {
  if (strips.count < width) std::fill_n(panel, strips.depth * width, T{0});
  const Index fast_count = strips.step == 1 ? strips.count / 4 * 4 : 0,
              fast_depth = strips.depth / 4 * 4;
  for (Index strip = 0; strip < fast_count; strip += 4) {
    transpose_four(panel + strip, width, strips.data + strip * strips.spacing, strips.spacing,
                   fast_depth);
  }
  for (Index k = fast_count == strips.count ? fast_depth : 0; k < strips.depth; ++k) {
    for (Index strip = k < fast_depth ? fast_count : 0; strip < strips.count; ++strip) {
      panel[k * width + strip] = strips.data[strip * strips.spacing + k * strips.step];
    }
  }
}

}  // namespace

Index resident_bytes() {
  static const Index bytes =
      std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, 128 << 10, 512 << 10);
  return bytes;
}

int threads_to_multiply(Index products, int threads) {
  // This many take about as long as one load or store, when the vector units are busy.
  constexpr Index products_per_operation = 4;
  return threads_for(products / products_per_operation, threads);
}

Tiles::Tiles(KernelBatch& kernels, DType dtype, VectorUnit unit)
    : height_(unit.full().rows),
      width_(Index{unit.full().vectors} * unit.bytes / size_of(dtype)),
      full_(kernels, tile_source(dtype, unit), tile_symbol(unit.full())),
      low_(full_.beside(tile_symbol(VectorUnit::low()))),
      narrow_(full_.beside(tile_symbol(unit.narrow()))) {}

void Tiles::load(KernelBatch& kernels) {
  for (Kernel<TileKernel>* kernel : {&full_, &low_, &narrow_}) kernel->load(kernels);
}

template <class T>
void pack_panels(T* panels, const Strips<T>& strips, Index width) {
  const Index whole = strips.count / width;
  const bool is_copied = strips.spacing == 1 && copy_panels(panels, strips, whole, width);
  for (Index first = is_copied ? whole * width : 0; first < strips.count; first += width) {
    Strips<T> own = strips;
    own.data += first * strips.spacing;
    own.count = std::min(width, strips.count - first);
    gather_panel(panels + first * strips.depth, own, width);
  }
}

template void pack_panels(float*, const Strips<float>&, Index);
template void pack_panels(double*, const Strips<double>&, Index);

}  // namespace kiln::engine::cpu
