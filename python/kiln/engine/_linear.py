"""Matrix products, convolution and pooling."""

from typing import Any, NamedTuple, Protocol, TypeAlias

from kiln import _engine
from kiln.engine._shape import reshape
from kiln.engine._value import Value, ValueLike, integers, native, natives

Pair: TypeAlias = int | tuple[int, int]


class CsrMatrix(NamedTuple):
    """A sparse matrix as three vectors, which SciPy calls `data`, `indices` and `indptr`.

    The entries of row `i` lie from `row_starts[i]` up to `row_starts[i + 1]`. Columns may repeat or
    be out of order.
    """

    values: ValueLike
    columns: ValueLike
    row_starts: ValueLike


class SciPyMatrix(Protocol):
    def tocsr(self) -> Any: ...


def matmul(a: ValueLike, b: ValueLike) -> Value:
    """`a @ b`, with NumPy's rules for vectors and batches."""
    return Value(_engine.matmul(native(a), native(b)))


def gemm(alpha: ValueLike, a: ValueLike, b: ValueLike, beta: ValueLike, c: ValueLike) -> Value:
    """`alpha * (a @ b) + beta * c`. Writing that out compiles to the same thing."""
    return Value(_engine.gemm(*natives([alpha, a, b, beta, c])))


def sparse_matmul(a: CsrMatrix | SciPyMatrix, b: ValueLike) -> Value:
    """A sparse matrix times a dense one, or times a vector. SciPy's matrices become constants."""
    if not isinstance(a, CsrMatrix):
        if not hasattr(a, "tocsr"):
            raise TypeError(f"expected a CsrMatrix or SciPy's, not {type(a).__name__}")
        matrix, dense = a.tocsr(), Value(native(b))
        _, width = matrix.shape
        a = CsrMatrix(matrix.data, matrix.indices, matrix.indptr)
        b = reshape(dense, (width, *dense.shape[1:]))  # The three vectors do not tell the width.
    return Value(_engine.sparse_matmul(*natives([*a, b])))


def conv2d(images: ValueLike, filters: ValueLike, *, stride: Pair = 1, padding: Pair = 0) -> Value:
    """Slides filters, which are not flipped, over images that are padded with zeros.

    Images are (batch, channel, height, width), and filters are (output channel, channel, height,
    width). Windows that would cross the padded edge are left out.
    """
    options = _engine.ConvOptions(_pair("stride", stride), _pair("padding", padding))
    return Value(_engine.conv2d(native(images), native(filters), options))


def conv2d_transpose(
    images: ValueLike, filters: ValueLike, *, stride: Pair = 1, padding: Pair = 0, extra: Pair = 0
) -> Value:
    """The transpose of `conv2d` with the same filters and options: from its results to images.

    Their height is `(height - 1) * stride + filter height - 2 * padding + extra`, and likewise
    their width.
    """
    options = _engine.ConvOptions(_pair("stride", stride), _pair("padding", padding))
    more = _pair("extra", extra)
    return Value(_engine.conv2d_transpose(native(images), native(filters), options, more))


def max_pool2d(images: ValueLike, window: Pair, *, stride: Pair | None = None) -> Value:
    """The maximum of each whole window in the last two axes. By default they are adjacent."""
    size = _pair("window", window)
    apart = size if stride is None else _pair("stride", stride)
    return Value(_engine.max_pool2d(native(images), size, apart))


def _pair(what: str, given: Pair) -> list[int]:
    numbers = integers(given)
    if len(numbers) not in (1, 2):
        raise ValueError(f"{what} is one integer, or one for height and one for width, not {given}")
    return [numbers[0], numbers[-1]]
