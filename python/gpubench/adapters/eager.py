"""`torch`: each op as a model would write it. An activation with no operator of its own runs in fp32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._case import Case, Solution, Tensors
from gpubench.adapters._padded_attention import attention


def _gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def _quick_gelu(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.sigmoid(1.702 * wide)).to(x.dtype)


def _swigluoai(gate: Tensor, up: Tensor, alpha: float, limit: float) -> Tensor:
    wide = gate.float().clamp(max=limit)
    return (wide * torch.sigmoid(alpha * wide) * (up.float().clamp(-limit, limit) + 1)).to(gate.dtype)


def _fp8(gate: Tensor, up: Tensor, fixed: Tensor | None = None, *, scale: str, group: float) -> Any:
    y = functional.silu(gate.float()) * up.float()
    if fixed is not None:
        return (y / fixed).clamp(-448, 448).to(torch.float8_e4m3fn)
    rows, width = y.shape
    size = width if scale == "token" else min(int(group), width)
    groups = (functional.pad(y, (0, -width % size)) if width % size else y).view(rows, -1, size)
    scales = (groups.abs().amax(dim=-1) / 448).clamp(min=1 / (448 * 512))
    codes = (groups / scales[..., None]).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.view(rows, -1)[:, :width], scales


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "silu_and_mul": lambda gate, up: functional.silu(gate) * up,
    "mul_and_silu": lambda gate, up: functional.silu(gate) * up,
    "gelu_and_mul": lambda gate, up: functional.gelu(gate) * up,
    "gelu_tanh_and_mul": lambda gate, up: _gelu_tanh(gate) * up,
    "fatrelu_and_mul": lambda gate, up, threshold: functional.threshold(gate, threshold, 0.0) * up,
    "swigluoai_and_mul": _swigluoai,
    "silu_and_mul_fp8": _fp8,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_fast": _gelu_tanh,
    "quick_gelu": _quick_gelu,
    "relu2": lambda x: torch.relu(x).square(),
    "clamp_position": lambda x: x.clamp(min=1) - 1,
    "ragged_attention": lambda *x, max_length, bias, **_: attention(*x, max_length=max_length, bias=bias),
}


def function_of(case: Case) -> Callable[..., Any]:
    """It takes the case's inputs, without dy."""
    if case.op not in _FUNCTIONS:
        raise NotImplementedError(f"it has no {case.op}")
    function = _FUNCTIONS[case.op]

    def whole(*inputs: Tensor) -> Any:
        return function(*case.apart(inputs), **case.params)

    return whole


def solution_of(function: Callable[..., Any]) -> Solution:
    def call(inputs: Tensors, _outputs: Tensors) -> Any:
        return function(*inputs)

    return Solution(call, forward_only=True, details=lambda: {"torch": str(torch.__version__)})


def solve(case: Case) -> Solution:
    return solution_of(function_of(case))
