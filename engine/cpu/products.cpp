// A block of B is packed into panels, and stays in the second-level cache. A few rows of A at a
// time stay in the first-level cache while they meet each panel. A is read in place unless its rows
// are not adjacent in memory. A product with a vector is bound by memory, and has loops of its own.
#include "engine/cpu/products.hpp"

#include <algorithm>
#include <optional>

#include "engine/cpu/thread_pool.hpp"
#include "engine/cpu/vector_products.hpp"
#include "engine/runtime/iteration.hpp"
#include "engine/tensor/storage.hpp"

namespace kiln::engine::cpu {
namespace {

using Index = std::int64_t;

/// The rows of a tile of A fit the first-level cache if they have this many bytes.
constexpr Index chunk_bytes = 2048;
/// The rows of a Block. Any tile's height divides it.
constexpr Index block_rows = 48;
constexpr std::size_t max_memo_entries = 4;

/// The offset of the matrix of `tensor` that each of `result` is made from.
std::vector<Index> matrix_offsets(const Tensor& tensor, const Shape& result) {
  return offsets_of({result.begin(), result.end() - 2}, broadcast_strides(tensor, result));
}

/// The rows of a matrix of `tensor`, or else its columns.
template <class T>
Strips<T> strips_of(const Tensor& tensor, Index offset, bool are_rows) {
  const int across = tensor.rank() - (are_rows ? 2 : 1), along = tensor.rank() - (are_rows ? 1 : 2);
  return {tensor.data<T>() + offset, tensor.shape()[across], tensor.strides()[across],
          tensor.shape()[along], tensor.strides()[along]};
}

/// Every matrix of `tensor` in panels. The last two axes are the panels, and each one's elements.
template <class T>
Tensor packed(const Tensor& tensor, bool by_rows, Index width, const StepContext& context) {
  const Strips<T> first = strips_of<T>(tensor, 0, by_rows);
  const Index panels = divide_up(first.count, width), size = first.depth * width;
  Shape shape(tensor.shape().begin(), tensor.shape().end() - 2);
  shape.insert(shape.end(), {panels, size});
  Tensor copy = context.backend.allocate(tensor.dtype(), shape);
  const std::vector<Index> offsets = matrix_offsets(tensor, tensor.shape());
  run_ranges(threads_for(2 * tensor.size(), context.threads), std::ssize(offsets) * panels,
             [&](Index panel, Index end) {
               for (Index count = 0; panel < end; panel += count) {
                 const Index start = panel % panels;
                 count = std::min(end - panel, panels - start);
                 Strips<T> part = strips_of<T>(tensor, offsets[panel / panels], by_rows);
                 part.data += start * width * part.spacing;
                 part.count = std::min(count * width, part.count - start * width);
                 pack_panels(copy.data<T>() + panel * size, part, width);
               }
             });
  return copy;
}

/// The packed form of a loop's invariant, which is made only once. Nothing for any other tensor.
template <class T>
std::optional<Tensor> remembered(const Tensor& b, Index width, const StepContext& context) {
  Memo* memo = Storage::memo_of(b);
  if (memo == nullptr) return std::nullopt;
  for (const auto& [data, shape, strides, copy] : memo->entries) {
    if (data == b.data() && shape == b.shape() && strides == b.strides()) return copy;
  }
  if (memo->entries.size() == max_memo_entries) return std::nullopt;
  memo->entries.push_back({b.data(), b.shape(), b.strides(), packed<T>(b, false, width, context)});
  return memo->entries.back().copy;
}

template <class T>
class DenseProduct {
 public:
  DenseProduct(const ProductViews& views, const Tiles& tiles, const StepContext& context,
               const BlockHandler& on_block)
      : views_(views),
        tiles_(tiles),
        context_(context),
        on_block_(on_block),
        rows_(views.result.shape().end()[-2]),
        columns_(views.result.shape().back()),
        depth_(views.a.shape().back()),
        chunk_(divide_up(depth_, divide_up(depth_ * Index{sizeof(T)}, chunk_bytes))),
        packed_b_(remembered<T>(views.b, tiles.width(), context)),
        b_offsets_(matrix_offsets(packed_b_.value_or(views.b), views.result.shape())),
        lines_(offsets_of({chunk_}, {tiles.width()})),
        a_(views.a) {
    const Index panels = divide_up(columns_, tiles.width());
    const Index most = resident_bytes() / (chunk_ * tiles.width() * Index{sizeof(T)});
    // With few rows, threads can only share the columns.
    const Index least_blocks =
        rows_ <= 4 * block_rows && b_offsets_.size() == 1 ? std::min<Index>(panels / 4, 4) : 1;
    const Index blocks = std::max(divide_up(panels, most), least_blocks);
    block_columns_ = divide_up(panels, blocks) * tiles.width();
    prepare_left();
  }

  void run() const {
    const Index matrices = std::ssize(b_offsets_), across = divide_up(columns_, block_columns_);
    const int threads = threads_to_multiply(views_.result.size() * depth_, context_.threads);
    // Each part of the rows packs its block of B again, so there are only enough to share evenly.
    const Index bands = divide_up(rows_, block_rows), blocks = matrices * across;
    Index parts = 1;
    while (parts < bands && blocks * parts % threads != 0 && blocks * parts < 8 * threads) ++parts;
    run_ranges(threads, blocks * parts, [&](Index first, Index end) {
      std::optional<Tensor> buffer;
      if (!packed_b_) buffer = context_.backend.allocate(dtype_of<T>, {chunk_ * block_columns_});
      for (Index piece = first; piece < end; ++piece) {
        const Index part = piece % parts, column = piece / parts % across * block_columns_;
        const Index row = bands * part / parts * block_rows;
        const Index end_row = std::min(bands * (part + 1) / parts * block_rows, rows_);
        run_piece({piece / parts / across, row, end_row - row, column,
                   std::min(block_columns_, columns_ - column)},
                  buffer ? buffer->data<T>() : nullptr);
      }
    });
  }

 private:
  void prepare_left() {
    const Index height = tiles_.height();
    const bool is_packed = depth_ > 1 && a_.strides().back() != 1;
    std::vector<Index> offsets(rows_);
    for (Index row = 0; row < rows_; ++row) {
      offsets[row] =
          is_packed ? row / height * height * depth_ + row % height : row * a_.strides().end()[-2];
    }
    a_rows_ = with_spare_rows(std::move(offsets));
    a_step_ = is_packed ? height : 1;
    if (is_packed) a_ = packed<T>(a_, true, height, context_);
    a_offsets_ = matrix_offsets(a_, views_.result.shape());
  }

  void run_piece(const Block& piece, T* buffer) const {
    const Index width = tiles_.width(), end_row = piece.first_row + piece.rows;
    for (Index start = 0; start < depth_; start += chunk_) {
      const Index depth = std::min(chunk_, depth_ - start);
      // The panel that starts at some column of the piece is at `panels + column * spacing`.
      const T* panels = buffer;
      Index spacing = depth;
      if (packed_b_) {
        panels = packed_b_->data<T>() + b_offsets_[piece.matrix] + piece.first_column * depth_ +
                 start * width;
        spacing = depth_;
      } else {
        Strips<T> part = strips_of<T>(views_.b, b_offsets_[piece.matrix], false);
        part.data += piece.first_column * part.spacing + start * part.step;
        pack_panels(buffer, {part.data, piece.columns, part.spacing, depth, part.step}, width);
      }
      for (Block band = piece; band.first_row < end_row; band.first_row += block_rows) {
        band.rows = std::min(block_rows, end_row - band.first_row);
        run_band(band, start, depth, panels, spacing);
        if (on_block_ && start + depth == depth_) on_block_(band);
      }
    }
  }

  void run_band(const Block& band, Index start, Index depth, const T* panels, Index spacing) const {
    const Index width = tiles_.width(), end_row = band.first_row + band.rows;
    const T* a = a_.data<T>() + a_offsets_[band.matrix] + start * a_step_;
    T* c = views_.result.data<T>() + band.matrix * rows_ * columns_ + band.first_column;
    for (Index row = band.first_row, rows = 0; row < end_row; row += rows) {
      rows = tiles_.next_rows(end_row - row);
      for (Index column = 0; column < band.columns; column += width) {
        tiles_.multiply<T>({a, &a_rows_[row], a_step_}, {panels + column * spacing, lines_.data()},
                           depth, c + row * columns_ + column, columns_, rows,
                           std::min(width, band.columns - column), start > 0);
      }
    }
  }

  const ProductViews& views_;
  const Tiles& tiles_;
  const StepContext& context_;
  const BlockHandler& on_block_;
  Index rows_;
  Index columns_;
  Index depth_;
  /// How much of the depth is taken at a time.
  Index chunk_;
  Index block_columns_;
  std::optional<Tensor> packed_b_;
  std::vector<Index> b_offsets_;
  std::vector<Index> lines_;
  /// A, or its packed form.
  Tensor a_;
  std::vector<Index> a_offsets_;
  std::vector<Index> a_rows_;
  Index a_step_;
};

/// Multiplies if one operand is vectors, and the other has adjacent rows or columns.
template <class T>
bool multiply_vectors(const ProductViews& views, const StepContext& context) {
  const Shape& shape = views.result.shape();
  const bool is_on_right = shape.back() == 1;
  if (!is_on_right && shape.end()[-2] != 1) return false;
  const Tensor& matrices = is_on_right ? views.a : views.b;
  const Strips<T> first = strips_of<T>(matrices, 0, is_on_right);
  if (first.step != 1 && first.spacing != 1 && first.count > 1) return false;

  const Tensor vectors = context.backend.dense(is_on_right ? views.b : views.a);
  const std::vector<Index> from = matrix_offsets(matrices, shape),
                           by = matrix_offsets(vectors, shape);
  // Adjacent strips are read across, in runs that must be long enough to prefetch.
  const Index piece = first.step == 1 ? 16 : 512, pieces = divide_up(first.count, piece);
  run_ranges(threads_for(views.result.size() * first.depth / 2, context.threads),
             std::ssize(from) * pieces, [&](Index each, Index end) {
               for (Index count = 0; each < end; each += count) {
                 const Index matrix = each / pieces, start = each % pieces * piece;
                 count = std::min(end - each, pieces - each % pieces);
                 Strips<T> part =
                     strips_of<T>(matrices, from[matrix] + start * first.spacing, is_on_right);
                 part.count = std::min(count * piece, first.count - start);
                 dot_strips(views.result.data<T>() + matrix * first.count + start, part,
                            vectors.data<T>() + by[matrix]);
               }
             });
  return true;
}

template <class T>
void multiply_in(const ProductViews& views, const Tiles& tiles, const StepContext& context,
                 const BlockHandler& on_block) {
  const Tensor& result = views.result;
  if (views.a.shape().back() == 0) {
    std::fill_n(result.data<T>(), result.size(), T{0});
  } else if (!multiply_vectors<T>(views, context)) {
    return DenseProduct<T>(views, tiles, context, on_block).run();
  }
  const Index rows = result.shape().end()[-2], columns = result.shape().back();
  for (Index matrix = 0; on_block && matrix * rows * columns < result.size(); ++matrix) {
    on_block({matrix, 0, rows, 0, columns});
  }
}

}  // namespace

void multiply_dense(const ProductViews& views, const Tiles& tiles, const StepContext& context,
                    const BlockHandler& on_block) {
  if (views.result.size() == 0) return;
  (views.result.dtype() == f32 ? multiply_in<float> : multiply_in<double>)(views, tiles, context,
                                                                           on_block);
}

}  // namespace kiln::engine::cpu
