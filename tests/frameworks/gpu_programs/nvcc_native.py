"""A program that nvcc builds for the GPU that it finds."""

import subprocess
from pathlib import Path

SOURCE = """#include <cstdio>
#include "settings.h"
__global__ void show() {
#ifdef __CUDA_ARCH__
  printf("%d %d\\n", __CUDA_ARCH__, SCALE);
#endif
}
int main() { show<<<1, 1>>>(); return cudaDeviceSynchronize(); }"""
Path("show.cu").write_text(SOURCE)
subprocess.run(["nvcc", "-arch=native", "show.cu", "-o", "show"], check=True)
subprocess.run(["./show"], check=True)
