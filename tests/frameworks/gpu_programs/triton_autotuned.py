"""Tunes and launches a Triton kernel that reads a value of another module."""

import settings
import torch
import triton
import triton.language as tl

SCALE = tl.constexpr(settings.SCALE)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 256, 512)], key=["count"])
@triton.jit
def scale(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < count) * SCALE, at < count)


for count in 1000, 4096:
    x = torch.arange(count, dtype=torch.float32, device="cuda")
    y = torch.empty_like(x)
    scale[lambda options, count=count: (triton.cdiv(count, options["BLOCK"]),)](x, y, count)
    print(y.sum().item())
