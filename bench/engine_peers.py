"""PyTensor's and JAX's side of engine.py, which describes what a worker does.

engine_worker.cpp has the same workloads for Kiln. The libraries are imported by name, since the
type checker's environment does not have them.
"""

import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

np = import_module("numpy")

Arrays = list[Any]
Step = Callable[[], Any]
RATE = 0.01


class Library:
    """The workloads, in the NumPy-like words that both libraries share."""

    xp: Any
    sigmoid: Any
    softplus: Any
    log_softmax: Any
    choose: Any

    def convolve(self, images: Any, filters: Any, side: int) -> Any:
        raise NotImplementedError

    def unroll(self, cell: Callable[..., Any], sequences: Arrays, start: Any) -> Any:
        raise NotImplementedError

    def build(self, name: str, inputs: Arrays, weights: Arrays) -> Step:
        raise NotImplementedError

    def rate(self, name: str, inputs: Arrays, loss: Any) -> Any:
        if name != "mlp":
            return np.float32(RATE)
        return self.choose(loss > 0.5, inputs[2], inputs[2] * 0.5)

    def mlp(self, inputs: Arrays, w: Arrays) -> Any:
        x, y, _ = inputs
        log_p = self.log_softmax(self.xp.tanh(x @ w[0] + w[1]) @ w[2] + w[3], axis=1)
        return -log_p[self.xp.arange(y.shape[0]), y].mean() + 1e-4 * (w[0] ** 2).sum()

    def convnet(self, inputs: Arrays, w: Arrays) -> Any:
        images, y = inputs
        for filters, bias, side in ((w[0], w[1], 16), (w[2], w[3], 8)):
            responses = self.convolve(images, filters, side)
            windows = responses.reshape((y.shape[0], -1, side // 2, 2, side // 2, 2))
            images = self.xp.tanh(windows.max(axis=(3, 5)) + bias[:, None, None])
        score = images.reshape((y.shape[0], -1)) @ w[4]
        return (self.softplus(score) - y * score).mean()

    def gru(self, inputs: Arrays, w: Arrays) -> Any:
        x, y = inputs
        dot = self.xp.dot

        def cell(for_update: Any, for_reset: Any, for_candidate: Any, h: Any) -> Any:
            update = self.sigmoid(for_update + dot(h, w[3]))
            reset = self.sigmoid(for_reset + dot(h, w[4]))
            return h + update * (self.xp.tanh(for_candidate + dot(reset * h, w[5])) - h)

        start = self.xp.zeros((x.shape[1], w[3].shape[0]), dtype="float32")
        history = self.unroll(cell, [dot(x, each) for each in w[:3]], start)
        return ((dot(history, w[6]) - y) ** 2).mean()

    def combine(self, inputs: Arrays, _: Arrays) -> Any:
        return inputs[0] - inputs[1] + self.xp.sqrt(inputs[2])

    def classify(self, inputs: Arrays, _: Arrays) -> Any:
        return self.xp.round(self.sigmoid(inputs[0] + inputs[1]))

    def sum(self, inputs: Arrays, _: Arrays) -> Any:
        return inputs[0].sum()

    def sum0(self, inputs: Arrays, _: Arrays) -> Any:
        return inputs[0].sum(axis=0)

    def sum1(self, inputs: Arrays, _: Arrays) -> Any:
        return inputs[0].sum(axis=1)


class PyTensor(Library):
    def __init__(self) -> None:
        self.pytensor = import_module("pytensor")
        self.xp = import_module("pytensor.tensor")
        self.sigmoid, self.softplus = self.xp.sigmoid, self.xp.softplus
        self.log_softmax = self.xp.special.log_softmax
        self.choose = import_module("pytensor.ifelse").ifelse

    def convolve(self, images: Any, filters: Any, side: int) -> Any:
        """PyTensor has no compiled convolution over channels, so this is one matrix product."""
        padded = self.xp.zeros((images.shape[0], images.shape[1], side + 2, side + 2), "float32")
        padded = padded[:, :, 1:-1, 1:-1].set(images)
        shifts = [padded[:, :, i : i + side, j : j + side] for i in range(3) for j in range(3)]
        flat = filters.reshape((filters.shape[0], -1, 9))
        product = self.xp.tensordot(self.xp.stack(shifts, 2), flat, [[1, 2], [1, 2]])
        return product.dimshuffle(0, 3, 1, 2)

    def unroll(self, cell: Callable[..., Any], sequences: Arrays, start: Any) -> Any:
        return self.pytensor.scan(cell, sequences, [start], return_updates=False)

    def build(self, name: str, inputs: Arrays, weights: Arrays) -> Step:
        symbols = [self.xp.tensor(dtype=x.dtype.name, shape=(None,) * x.ndim) for x in inputs]
        shared = [self.pytensor.shared(each) for each in weights]
        output = getattr(self, name)(symbols, shared)
        updates = []
        if shared:
            rate, slopes = self.rate(name, symbols, output), self.pytensor.grad(output, shared)
            updates = [(w, w - rate * slope) for w, slope in zip(shared, slopes, strict=True)]
        function = self.pytensor.function(symbols, output, updates=updates, trust_input=True)
        return lambda: function(*inputs)


class Jax(Library):
    def __init__(self) -> None:
        self.jax = import_module("jax")
        self.jax.config.update("jax_enable_x64", True)
        self.xp = self.jax.numpy
        self.sigmoid, self.softplus = self.jax.nn.sigmoid, self.jax.nn.softplus
        self.log_softmax, self.choose = self.jax.nn.log_softmax, self.xp.where
        self.jax.devices()

    def convolve(self, images: Any, filters: Any, side: int) -> Any:
        return self.jax.lax.conv(images, filters, (1, 1), "SAME")

    def unroll(self, cell: Callable[..., Any], sequences: Arrays, start: Any) -> Any:
        return self.jax.lax.scan(lambda h, drives: (cell(*drives, h),) * 2, start, sequences)[1]

    def build(self, name: str, inputs: Arrays, weights: Arrays) -> Step:
        workload = getattr(self, name)
        inputs, weights = self.jax.device_put((inputs, weights))
        if not weights:
            kernel = self.jax.jit(workload)
            return lambda: kernel(inputs, []).block_until_ready()

        def descend(inputs: Arrays, weights: Arrays) -> Any:
            loss, slopes = self.jax.value_and_grad(workload, 1)(inputs, weights)
            rate = self.rate(name, inputs, loss)
            return loss, [w - rate * slope for w, slope in zip(weights, slopes, strict=True)]

        compiled = self.jax.jit(descend, donate_argnums=1)

        def step() -> Any:
            loss, weights[:] = compiled(inputs, weights)
            return loss.block_until_ready()

        return step


def seconds(work: Step) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    which, name, count, *files = sys.argv[1:]
    library = Jax() if which == "jax" else PyTensor()
    arrays = [np.load(file) for file in files]
    start = time.perf_counter()
    step = library.build(name, arrays[: int(count)], arrays[int(count) :])
    step()
    print(time.perf_counter() - start, flush=True)
    for line in map(str.strip, sys.stdin):
        if line.endswith(".npy"):
            np.save(line, step())
            print(0, flush=True)
        else:
            print(statistics.median(seconds(step) for _ in range(int(line))), flush=True)


if __name__ == "__main__":
    main()
