"""A CUDA extension of PyTorch's, which ninja builds with nvcc and g++."""

import os

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """#include <ATen/core/Tensor.h>
#include "settings.h"
__global__ void kernel(float* x) { x[threadIdx.x] *= SCALE; }
void scale(const at::Tensor& x) { kernel<<<1, x.numel()>>>(x.data_ptr<float>()); }"""
BINDING = """#include <torch/library.h>
void scale(const at::Tensor& x);
TORCH_LIBRARY(example, library) { library.def("scale", scale); }"""
load_inline(
    "example",
    BINDING,
    SOURCE,
    extra_include_paths=[os.getcwd()],
    is_python_module=False,
    no_implicit_headers=True,
)
x = torch.arange(4.0, device="cuda")
torch.ops.example.scale(x)
print(*x.tolist())
