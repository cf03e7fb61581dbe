"""A kernel that cuda.core compiles and launches."""

import cupy
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

SOURCE = """#include "settings.h"
extern "C" __global__ void fill(int* x) { x[threadIdx.x] = threadIdx.x * SCALE; }"""
device = Device()
device.set_current()
options = ProgramOptions(arch=f"sm_{device.arch}", include_path=".")
kernel = Program(SOURCE, "c++", options).compile("cubin").get_kernel("fill")
x, stream = cupy.empty(4, "int32"), device.create_stream()
launch(stream, LaunchConfig(grid=1, block=4), kernel, x.data.ptr)
stream.sync()
print(*x.get())
