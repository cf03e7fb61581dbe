"""Runs values on every device, and compares each kernel with the interpreter."""

import os
import zlib

import ml_dtypes
import numpy as np

import kiln
import kiln.engine as ke

IS_LONG = "KILN_LONG_TESTS" in os.environ
SEEDS = range(10 if IS_LONG else 2)
DEVICES = "cpu", os.environ.get("TEST_DEVICE", "emulated")


class Draw:
    """Seeded random arrays. A letter in a shape is an extent, the same wherever it appears."""

    def __init__(self, name, seed, dtype="float64"):
        self.random = np.random.default_rng([zlib.crc32(name.encode()), seed])
        self.dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        self.extents = {}

    def shape(self, text):
        for letter in filter(str.isalpha, text):
            self.extents.setdefault(letter, int(self.random.integers(2, 6)))
        return tuple(self.extents[it] if it.isalpha() else int(it) for it in text)

    def __call__(self, text):
        """Numbers of the dtype. A first "#" gives positions 0 and 1, and a first "?" booleans."""
        if text.startswith(("#", "?")):
            return self.random.integers(0, 2, self.shape(text[1:])).astype(
                bool if text[0] == "?" else int
            )
        return self.like(np.empty(self.shape(text), self.dtype))

    def like(self, model):
        parts = self.random.uniform(-1, 1, (2, *model.shape))
        return np.asarray(parts[0] + 1j * parts[1] if model.dtype.kind == "c" else parts[0]).astype(
            model.dtype
        )


def inputs_like(arrays):
    return [ke.input(f"x{at}", array.dtype, array.ndim) for at, array in enumerate(arrays)]


def on_each_device(inputs, outputs):
    """A function from arrays to each device's results. NVRTC must build the kernels too."""
    requests = [
        request
        for arch in ("sm_75", "sm_90", "sm_120")
        for request in ke.cuda_requests(inputs, outputs, arch)
        if IS_LONG or zlib.crc32((arch + request.source).encode()) % 12 == 0
    ]
    assert len(kiln.compile_all(requests)) == len(requests)
    functions = {it: ke.compile(inputs, outputs, device=it, check=True) for it in DEVICES}
    return lambda *arrays: {
        it: list(map(np.asarray, run(*arrays))) for it, run in functions.items()
    }


def assert_close(actual, expected, tolerance, what):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    wide = complex if expected.dtype.kind == "c" else float
    np.testing.assert_allclose(
        actual.astype(wide), expected.astype(wide), rtol=tolerance, atol=tolerance, err_msg=what
    )
