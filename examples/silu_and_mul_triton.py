"""A Triton kernel as a provider. Name the function that launches it.

gpubench --op silu_and_mul --providers fused,examples/silu_and_mul_triton.py:silu_and_mul
"""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _kernel(
    gate: tl.tensor, up: tl.tensor, out: tl.tensor, stride: tl.tensor, d: tl.tensor, block: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * block + tl.arange(0, block)
    g = tl.load(gate + row * stride + column, column < d).to(tl.float32)
    u = tl.load(up + row * stride + column, column < d).to(tl.float32)
    tl.store(out + row * d + column, g * tl.sigmoid(g) * u, column < d)


def silu_and_mul(gate: torch.Tensor, up: torch.Tensor, out: torch.Tensor) -> None:
    """It fills the parameter named `out`."""
    rows, d = out.shape
    _kernel[rows, triton.cdiv(d, BLOCK)](gate, up, out, gate.stride(0), d, BLOCK)
