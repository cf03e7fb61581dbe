"""Operations with a kernel of your own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from kiln import _engine
from kiln._process import ProcessBound
from kiln._request import words
from kiln.engine._arrays import native_dtype
from kiln.engine._value import Shape, Value, ValueLike, native, native_extents, natives

Gradient: TypeAlias = Callable[..., Sequence[ValueLike | None]]
Reference: TypeAlias = Callable[..., ArrayLike]


class CustomOp(ProcessBound):
    """An operation with a kernel of your own, which is cached like any other.

    Args:
        name: The function that `source` exports.
        source: C++ with `extern "C" int NAME(void* const* data, const long* const* shapes)`.
            Both arrays have an entry for each operand and then one for the result, which starts as
            zeros. All are dense and row-major. It writes only the result, may run on several
            threads at once, and returns 0, or anything else to fail the call.
        flags: For the compiler of `source`, after `-O2`.
        gradient: `gradient(g, result, *operands)`, where `g` is the gradient with respect to the
            result, lists that for each operand, or None where it is zero. Without it, a gradient
            through the op is an error.
        reference: `reference(*arrays)` computes the result in NumPy. A function that was compiled
            with `check=True` compares the kernel with it.
        cuda_source: For a GPU, CUDA with `extern "C" __global__ void NAME` and the parameters of
            `source`. It runs in blocks of 256 threads along x, with at least one thread for each
            element of the result.
        cuda_flags: For the compiler of `cuda_source`.
    """

    def __init__(
        self,
        name: str,
        source: str,
        *,
        flags: Sequence[str] = (),
        gradient: Gradient | None = None,
        reference: Reference | None = None,
        cuda_source: str | None = None,
        cuda_flags: Sequence[str] = (),
    ) -> None:
        self.name = name
        self._native = _engine.CustomOp(
            name,
            source,
            words("flags", flags),
            partial(_differentiate, name, gradient) if gradient else None,
            partial(_fill, name, reference) if reference else None,
            cuda_source or "",
            words("cuda_flags", cuda_flags),
        )

    def __call__(self, *operands: ValueLike, shape: Shape, dtype: DTypeLike) -> Value:
        """Applies it, for a result of this shape and dtype. Operands keep their own dtypes."""
        extents = native_extents(shape)
        return Value(_engine.custom(self._native, natives(operands), native_dtype(dtype), extents))

    def __repr__(self) -> str:
        return f"<kiln.engine.CustomOp {self.name}>"


def _differentiate(
    name: str,
    gradient: Gradient,
    incoming: _engine.Value,
    result: _engine.Value,
    operands: Sequence[_engine.Value],
) -> list[_engine.Value | None]:
    gradients = gradient(Value(incoming), Value(result), *map(Value, operands))
    if not isinstance(gradients, list | tuple):
        raise TypeError(f"{name}: the gradient must return a list, with an item for each operand")
    return [None if each is None else native(each) for each in gradients]


def _fill(name: str, reference: Reference, operands: Sequence[Any], result: NDArray[Any]) -> None:
    computed = np.asarray(reference(*(operand.copy() for operand in operands)))
    if computed.shape != result.shape:
        raise ValueError(f"{name}: the reference gives shape {computed.shape}, not {result.shape}")
    np.copyto(result, computed)
