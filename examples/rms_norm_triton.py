"""RMS norm in Triton, as a provider for the op that `gpubench new op > rms_norm.py` writes.

gpubench --op rms_norm.py --providers torch,examples/rms_norm_triton.py:rms_norm
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, d: tl.tensor, eps: tl.tensor, block: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, block)
    values = tl.load(x + row * d + column, column < d, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / d + eps)
    tl.store(out + row * d + column, values * scale * tl.load(weight + column, column < d), column < d)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float, out: torch.Tensor) -> None:
    """It gets the op's tensors, the parameter that it names, and the output to fill."""
    rows, d = x.shape
    _kernel[(rows,)](x, weight, out, d, eps, triton.next_power_of_2(d), num_warps=8)
