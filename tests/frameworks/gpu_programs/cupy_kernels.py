"""CuPy's own kernels, a fused one, and a template that includes a header."""

import cupy

x = cupy.arange(1000, dtype="float32")
print(float(cupy.sqrt(x).sum()), float(x.reshape(10, -1).max(0).mean()), int(cupy.argsort(-x)[0]))
print(float(cupy.fuse(kernel_name="squares")(lambda x: cupy.sum(x * x + 1))(x)))

SOURCE = """#include "settings.h"
template <class T> __global__ void scale(T* x) { x[threadIdx.x] *= SCALE; }"""
module = cupy.RawModule(code=SOURCE, options=("-I.",), name_expressions=["scale<float>"])
module.get_function("scale<float>")((1,), (1000,), (x,))
print(float(x.sum()))
