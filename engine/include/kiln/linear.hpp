// Matrix products, convolution and pooling.
#pragma once

#include <array>
#include <cstdint>

#include <kiln/export.h>
#include <kiln/value.hpp>

namespace kiln {

/// NumPy's matmul: the last two axes are matrices, the others are a batch and broadcast, and a
/// vector counts as a row on the left and as a column on the right. Reals go to the BLAS.
KILN_EXPORT Value matmul(const Operand& a, const Value& b);
/// alpha * matmul(a, b) + beta * c. Writing that out compiles to the same thing.
KILN_EXPORT Value gemm(const Operand& alpha, const Value& a, const Value& b, const Value& beta,
                       const Value& c);

/// A sparse matrix in SciPy's CSR form: three vectors, the last two of integers. The entries of row
/// `i` lie from `row_starts[i]` up to `row_starts[i + 1]`. Columns may repeat or be out of order.
struct CsrMatrix {
  Value values;
  Value columns;
  Value row_starts;
};

/// A sparse matrix times a dense one, or times a vector. The result is dense and real.
KILN_EXPORT Value sparse_matmul(const CsrMatrix& a, const Value& b, Location location = {});

/// A number for the vertical axis of an image, and one for the horizontal.
using Pair = std::array<std::int64_t, 2>;

struct ConvOptions {
  Pair stride{1, 1};
  /// How many zeros surround the image on each side.
  Pair padding{0, 0};
};

/// Images are (batch, channel, height, width), and filters are (output channel, channel, height,
/// width). Filters are not flipped. Windows that would cross the padded edge are left out.
KILN_EXPORT Value conv2d(const Operand& images, const Value& filters,
                         const ConvOptions& options = {});
/// The transpose of conv2d with the same filters and options: from its results back to images, of
/// height `(height - 1) * stride + filter height - 2 * padding + extra`, and likewise in width.
KILN_EXPORT Value conv2d_transpose(const Operand& images, const Value& filters,
                                   const ConvOptions& options = {}, Pair extra = {0, 0});

/// The maximum of each whole window in the last two axes. Windows are `stride` apart, or adjacent
/// where that is 0.
KILN_EXPORT Value max_pool2d(const Operand& images, Pair window, Pair stride = {0, 0});

}  // namespace kiln
