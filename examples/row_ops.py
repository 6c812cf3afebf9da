"""Six ops that work row by row, each plain or quantised to fp8. `fused` generates a kernel for each.

gpubench --op examples/row_ops.py --sizes 8192x4096 --providers fused,torch_compile \
    --param formula=sigmoid_gate,poly_norm --param fp8=false,true
"""

import inspect
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

EPS = 1e-6


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)


def sigmoid_gate(x: Tensor, gate: Tensor) -> Tensor:
    return x.float() * gate.float().sigmoid()


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x.float() + bias)


def soft_cap(x: Tensor) -> Tensor:
    return 30 * torch.tanh(x.float() / 30)


def gated_rms_norm(x: Tensor, gate: Tensor, weight: Tensor) -> Tensor:
    return rms_norm(x.float() * F.silu(gate.float())) * weight


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    total = x.float() + residual
    residual.copy_(total)  # in place, for the next layer
    return rms_norm(total) * weight


def poly_norm(x: Tensor, factors: Tensor) -> Tensor:
    x = x.float()
    return factors[0] * rms_norm(x**3) + factors[1] * rms_norm(x**2) + factors[2] * rms_norm(x) + factors[3]


FORMULAS: dict[str, Callable[..., Tensor]] = {
    function.__name__: function
    for function in (sigmoid_gate, bias_gelu, soft_cap, gated_rms_norm, add_rms_norm, poly_norm)
}


def to_fp8(y: Tensor) -> tuple[Tensor, Tensor]:
    """The codes, and a scale for each group of 128 columns, or of as many as divide the row."""
    groups = y.unflatten(-1, (-1, math.gcd(y.shape[-1], 128)))
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    codes = (groups / scales).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.flatten(-2), scales.squeeze(-1)


def inputs(
    rows: int, d: int, dtype: torch.dtype, device: torch.device, formula: str = "gated_rms_norm"
) -> list[Tensor]:
    shapes = {"bias": (d,), "weight": (d,), "factors": (4,)}
    names = inspect.signature(FORMULAS[formula]).parameters
    return [torch.randn(shapes.get(name, (rows, d)), dtype=dtype, device=device) for name in names]


def reference(
    *tensors: Tensor, formula: str = "gated_rms_norm", fp8: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    y = FORMULAS[formula](*tensors)
    return to_fp8(y) if fp8 else y.to(tensors[0].dtype)
