"""Dtypes, and other libraries' arrays in the form that the engine reads."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kiln import _engine
from kiln.cuda._gpu import Gpu, GpuArray, Loans, gpu_of, on_host

_NATIVE_DTYPES = {np.dtype(dtype.name): dtype for dtype in _engine.DType}
NUMPY_DTYPES = {native: dtype for dtype, native in _NATIVE_DTYPES.items()}


def native_dtype(dtype: DTypeLike) -> _engine.DType:
    native = _NATIVE_DTYPES.get(np.dtype(dtype))
    if native is None:
        raise TypeError(
            f"the engine has no dtype {np.dtype(dtype)}. It has bool, int8 to int64, uint8 to "
            "uint64, float32 and float64"
        )
    return native


def tensor(array: Any, dtype: np.dtype[Any], loans: Loans) -> NDArray[Any] | _engine.Tensor:
    """Like `readable`, but the array may be on a GPU."""
    if type(array) is np.ndarray or (gpu := gpu_of(array)) is None:
        return readable(array, dtype)
    loan = loans.borrow(gpu, array)
    element = native_dtype(loan.dtype())
    return _engine.Tensor.wrap(gpu._native, element, loan.address(), loan.shape(), loan.strides())


def gpu_array(gpu: Gpu, result: _engine.Tensor) -> GpuArray:
    dtype = NUMPY_DTYPES[result.dtype()]
    return GpuArray(gpu, result.address(), tuple(result.shape()), dtype, result)


def readable(array: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """`array`, with its elements where they are unless they are misaligned or byte-swapped.

    Numbers and lists have no memory to share, and take `dtype`, unless a real would become an
    integer or an integer is out of range. An array keeps its own.
    """
    if type(array) is not np.ndarray:
        array = _as_numpy(array, dtype)
    if array.dtype in _NATIVE_DTYPES and array.flags.aligned:
        return array  # type: ignore[no-any-return]
    ordinary = array.dtype.newbyteorder("=")
    native_dtype(ordinary)
    return np.array(array, ordinary)


def converted(array: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    """Like `readable`, but an array is converted to `dtype` too, as by NumPy's `astype`."""
    if dtype is None:
        return readable(array)
    return readable(_as_numpy(array, np.dtype(dtype)).astype(dtype, copy=False))


def _as_numpy(given: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    if isinstance(given, np.generic | int | float | list | tuple | range):
        return np.asarray(given) if dtype is None else _numbers(given, dtype)
    array = on_host(given)
    if array.dtype.kind in "OSU" and not isinstance(given, np.ndarray):
        raise TypeError(f"expected an array or a number, not {type(given).__name__}")
    return array


def _numbers(given: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    natural = np.asarray(given)
    is_whole = dtype.kind in "biu"
    if natural.size > 0 and natural.dtype.kind not in ("biu" if is_whole else "biuf"):
        # NumPy makes reals or objects of integers that no one type of its own can hold.
        exact = np.asarray(given, object)
        kinds = (int, np.integer) if is_whole else (int, np.integer, float, np.floating)
        if natural.dtype.kind not in "fO" or not all(isinstance(x, kinds) for x in exact.flat):
            raise TypeError(f"numbers of type {natural.dtype} do not fit into {dtype}")
        natural = exact
    if is_whole and natural.size > 0:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for extreme in (int(natural.max()), int(natural.min())):
            if not least <= extreme <= most:
                raise OverflowError(f"{extreme} is out of range for {dtype}")
    return natural.astype(dtype)
