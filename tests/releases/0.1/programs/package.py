"""A program of this release, against the Python package."""

import numpy as np

import kiln
import kiln.engine as ke

source = "void scale(long n, float a, float* x) { while (n--) x[n] *= a; }"
result = kiln.compile(source, language="c", signature="scale", flags=["-O2"])
numbers = np.array([1, 2], "float32")
result.load().function("void scale(long, float, float*)")(2, 3, numbers)
print(numbers.tolist(), result.origin)
try:
    kiln.Client(tag="release").compile("?", signature="bad")
except kiln.CompileError as error:
    print(str(error)[:4])

x, y = ke.input("x", "float64", 2), ke.input("y", "float64", 1)
w = ke.parameter(np.zeros(2), "w")
loss = ke.mean((x @ w - y) ** 2)
step = ke.compile([x, y], loss, updates={w: w - 0.5 * ke.grad(loss, w)})
losses = [float(step([[1, 0], [1, 1]], [3, 7])) for _ in range(100)]
print(losses[0], w.get().round(3).tolist())
