"""A kernel of numba-cuda, which has no adapter, calls a function that the processor also runs."""

import numba
import numpy as np
from settings import SCALE

np.row_stack = np.vstack  # numba-cuda 0.30 needs this name, which NumPy 2.5 has dropped.
from numba import cuda  # noqa: E402


@numba.njit
def scaled(x):
    return x * SCALE


@cuda.jit
def scale(x):
    x[cuda.grid(1)] = scaled(x[cuda.grid(1)])


x = cuda.to_device(np.arange(4.0))
scale[1, 4](x)
print(*x.copy_to_host(), scaled(5.0))
