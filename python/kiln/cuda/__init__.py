"""Launching CUDA kernels, and arrays in a GPU's memory. The driver is found at run time.

    gpu = Gpu("cuda")
    scale = gpu.load(gpu.compile(source), "void scale(float* x, float a)")
    x = gpu.upload(numpy.ones(256, "float32"))
    scale(x, 1.5, blocks=1, threads=256)
    print(numpy.asarray(x))

CUDA does not survive a fork, so start workers that use a GPU with `spawn`.
"""

from kiln.cuda._gpu import Gpu, GpuArray, GpuKernel

__all__ = ["Gpu", "GpuArray", "GpuKernel"]
