"""Making arrays, and rearranging their elements.

An extent is an integer, or an integer value that each call computes, such as `x.shape[0]`. An axis
broadcasts if its extent is written as the number 1.
"""

import operator
from collections.abc import Iterable, Sequence

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from kiln import _engine
from kiln.engine._arrays import native_dtype
from kiln.engine._elementwise import astype
from kiln.engine._value import (
    Extent,
    Shape,
    Value,
    ValueLike,
    integers,
    native,
    native_extents,
    natives,
)


def zeros(shape: Shape, dtype: DTypeLike = float) -> Value:
    """An array of zeros."""
    return Value(_engine.zeros(native_extents(shape), native_dtype(dtype)))


def ones(shape: Shape, dtype: DTypeLike = float) -> Value:
    """An array of ones."""
    return broadcast_to(astype(1, dtype), shape)


def zeros_like(a: ValueLike, dtype: DTypeLike | None = None) -> Value:
    """Zeros with the shape of `a`, and by default its dtype."""
    model = Value(native(a))
    return zeros(model.shape, model.dtype if dtype is None else dtype)


def ones_like(a: ValueLike, dtype: DTypeLike | None = None) -> Value:
    """Ones with the shape of `a`, and by default its dtype."""
    model = Value(native(a))
    return ones(model.shape, model.dtype if dtype is None else dtype)


def arange(count: Extent) -> Value:
    """0, 1, ..., `count` - 1, as int64."""
    return Value(_engine.arange(native(count)))


def eye(
    rows: Extent, columns: Extent | None = None, k: Extent = 0, dtype: DTypeLike = float
) -> Value:
    """Ones where the column is the row plus `k`, and zeros elsewhere."""
    width = rows if columns is None else columns
    return Value(_engine.eye(native(rows), native(width), native(k), native_dtype(dtype)))


def broadcast_to(a: ValueLike, shape: Shape) -> Value:
    """`a`, repeated along the axes that broadcast and along new ones in front."""
    return Value(_engine.broadcast_to(native(a), native_extents(shape)))


def reshape(a: ValueLike, shape: Shape) -> Value:
    """The same elements in row-major order. One extent may be -1, which means whatever fits."""
    return Value(_engine.reshape(native(a), native_extents(shape)))


def dimshuffle(a: ValueLike, order: Sequence[int | None]) -> Value:
    """The axes of `a` in this order. None is a new axis, and one left out must have extent 1."""
    axes = [_engine.new_axis if axis is None else operator.index(axis) for axis in order]
    return Value(_engine.dimshuffle(native(a), axes))


def transpose(a: ValueLike, axes: Sequence[int] | None = None) -> Value:
    """All the axes of `a` in this order, or else reversed."""
    value = Value(native(a))
    order = range(value.ndim)[::-1] if axes is None else integers(axes)
    if len(order) != value.ndim:
        raise ValueError(f"transpose: {axes} does not list each of {value.ndim} axes")
    return dimshuffle(value, order)


def expand_dims(a: ValueLike, axis: int | Sequence[int]) -> Value:
    """`a` with new axes, which broadcast, at these places in the result."""
    value, added = Value(native(a)), integers(axis)
    order: list[int | None] = list(range(value.ndim))
    for place in sorted(normalize_axis_tuple(added, value.ndim + len(added))):
        order.insert(place, None)
    return dimshuffle(value, order)


def squeeze(a: ValueLike, axis: int | Sequence[int]) -> Value:
    """`a` without these axes, which must have extent 1."""
    value = Value(native(a))
    dropped = normalize_axis_tuple(integers(axis), value.ndim)
    return dimshuffle(value, [kept for kept in range(value.ndim) if kept not in dropped])


def concatenate(parts: Iterable[ValueLike], axis: int = 0) -> Value:
    """Joins arrays along an axis that they have."""
    return Value(_engine.concatenate(natives(parts), operator.index(axis)))


def stack(parts: Iterable[ValueLike], axis: int = 0) -> Value:
    """Joins arrays along a new axis."""
    return Value(_engine.stack(natives(parts), operator.index(axis)))
