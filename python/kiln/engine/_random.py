"""Random arrays."""

import operator

from numpy.typing import DTypeLike

from kiln import _engine
from kiln._process import ProcessBound
from kiln.engine._arrays import native_dtype
from kiln.engine._value import Shape, Value, ValueLike, native, native_extents


class RandomStream(ProcessBound):
    """A source of random arrays, which are independent of each other.

    An array changes with each call of a function that uses it, and with each step of a scan whose
    body made it. A gradient sees the same numbers as its cost. The same seed gives the same run.
    """

    def __init__(self, seed: int) -> None:
        self._seed = operator.index(seed)
        if not 0 <= self._seed < 2**64:
            raise ValueError(f"a seed is from 0 up to 2**64, not {seed}")
        self._native = _engine.RandomStream(self._seed)

    def uniform(self, shape: Shape = (), dtype: DTypeLike = float) -> Value:
        """From 0 up to but not including 1."""
        return Value(self._native.uniform(native_extents(shape), native_dtype(dtype)))

    def normal(self, shape: Shape = (), dtype: DTypeLike = float) -> Value:
        """With mean 0 and variance 1."""
        return Value(self._native.normal(native_extents(shape), native_dtype(dtype)))

    def bernoulli(self, shape: Shape, probability: ValueLike) -> Value:
        """Booleans that are true with `probability`, which broadcasts to the shape."""
        return Value(self._native.bernoulli(native_extents(shape), native(probability)))

    def __repr__(self) -> str:
        return f"<kiln.engine.RandomStream with seed {self._seed}>"
