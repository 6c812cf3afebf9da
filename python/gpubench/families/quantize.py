"""silu_and_mul stored as fp8."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._problem import Function
from gpubench.families.activation import ActivationProblem


def _fp8(
    gate: Tensor, up: Tensor, fixed: Tensor | None = None, *, scale: str, group: int, scale_type: str
) -> Any:
    y = functional.silu(gate.float()) * up.float()
    if fixed is not None:
        return (y / fixed).clamp(-448, 448).to(torch.float8_e4m3fn)
    rows, width = y.shape
    size = width if scale == "token" else min(group, width)
    groups = (functional.pad(y, (0, -width % size)) if width % size else y).view(rows, -1, size)
    scales = (groups.abs().amax(dim=-1) / 448).clamp(min=1 / (448 * 512))
    if scale_type == "ue8m0":  # log2 is not exact enough to round up by.
        scales = ((scales.view(torch.int32) + 0x7FFFFF) & 0x7F800000).view(torch.float32)
    codes = (groups / scales[..., None]).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes.view(rows, -1)[:, :width], scales


class QuantizeProblem(ActivationProblem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        if self.params["scale"] == "static":
            del self.keywords["scale"]  # A function's `scale` then gets the tensor.

    def function(self) -> Function:
        return _fp8


PROBLEM = QuantizeProblem
