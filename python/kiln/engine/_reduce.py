"""Operations that combine the elements along some axes.

`axis` is one axis, several, or None for all. With `keepdims` they stay, as axes that broadcast.
"""

import operator
from collections.abc import Callable

from numpy.typing import DTypeLike

from kiln import _engine
from kiln.engine._arrays import native_dtype
from kiln.engine._shape import expand_dims, reshape
from kiln.engine._value import Axes, Value, ValueLike, integers, native


def sum(
    a: ValueLike,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    accumulator: DTypeLike | None = None,
) -> Value:
    """The sum. As in NumPy, booleans and integers widen to 64 bits unless `dtype` is given.

    Each element is converted to `accumulator` and added in it. The default is the result's type,
    but float64 for float32.
    """
    return _reduce(_engine.sum, a, axis, keepdims, dtype, accumulator)


def prod(
    a: ValueLike,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    accumulator: DTypeLike | None = None,
) -> Value:
    """The product, with the types of `sum`."""
    return _reduce(_engine.prod, a, axis, keepdims, dtype, accumulator)


def mean(
    a: ValueLike,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    accumulator: DTypeLike | None = None,
) -> Value:
    """The mean. That of booleans and integers is float64 unless `dtype` is given."""
    return _reduce(_engine.mean, a, axis, keepdims, dtype, accumulator)


def min(a: ValueLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The least element, or NaN if any is. Ties share the gradient equally."""
    return _reduce(_engine.min, a, axis, keepdims)


def max(a: ValueLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The greatest element, or NaN if any is. Ties share the gradient equally."""
    return _reduce(_engine.max, a, axis, keepdims)


def any(a: ValueLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether any element is not zero."""
    return _reduce(_engine.any, a, axis, keepdims)


def all(a: ValueLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """Whether no element is zero."""
    return _reduce(_engine.all, a, axis, keepdims)


def logsumexp(a: ValueLike, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """`log(sum(exp(a)))`, without overflow."""
    return _reduce(_engine.logsumexp, a, axis, keepdims)


def argmin(a: ValueLike, axis: int | None = None) -> Value:
    """The position of the first NaN, or else of the first least element. No axis flattens `a`."""
    return _along(_engine.argmin, reshape(a, -1) if axis is None else a, axis or 0)


def argmax(a: ValueLike, axis: int | None = None) -> Value:
    """The position of the first NaN, or else of the first greatest one. No axis flattens `a`."""
    return _along(_engine.argmax, reshape(a, -1) if axis is None else a, axis or 0)


def softmax(a: ValueLike, axis: int = -1) -> Value:
    """`exp(a) / sum(exp(a))` along one axis, without overflow."""
    return _along(_engine.softmax, a, axis)


def log_softmax(a: ValueLike, axis: int = -1) -> Value:
    """`log(softmax(a))`, without overflow or underflow."""
    return _along(_engine.log_softmax, a, axis)


def _along(
    operation: Callable[[_engine.Value, int], _engine.Value], a: ValueLike, axis: int
) -> Value:
    return Value(operation(native(a), operator.index(axis)))


def _reduce(
    operation: Callable[[_engine.Value, _engine.ReduceOptions], _engine.Value],
    a: ValueLike,
    axis: Axes,
    keepdims: bool,
    dtype: DTypeLike | None = None,
    accumulator: DTypeLike | None = None,
) -> Value:
    axes = [] if axis is None else integers(axis)
    if axis is not None and not axes:  # To NumPy this is no axis, and to the engine all of them.
        a, axes, keepdims = expand_dims(a, 0), [0], False
    types = (None if each is None else native_dtype(each) for each in (dtype, accumulator))
    return Value(operation(native(a), _engine.ReduceOptions(axes, bool(keepdims), *types)))
