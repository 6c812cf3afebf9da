"""The activations, as a model would write them. One with no operator of its own runs in fp32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._problem import Function, Problem, Tensors


def _gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def _quick_gelu(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.sigmoid(1.702 * wide)).to(x.dtype)


def _swigluoai(gate: Tensor, up: Tensor, alpha: float, limit: float) -> Tensor:
    wide = gate.float().clamp(max=limit)
    return (wide * torch.sigmoid(alpha * wide) * (up.float().clamp(-limit, limit) + 1)).to(gate.dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "silu_and_mul": lambda gate, up: functional.silu(gate) * up,
    "mul_and_silu": lambda gate, up: functional.silu(gate) * up,
    "gelu_and_mul": lambda gate, up: functional.gelu(gate) * up,
    "gelu_tanh_and_mul": lambda gate, up: _gelu_tanh(gate) * up,
    "fatrelu_and_mul": lambda gate, up, threshold: functional.threshold(gate, threshold, 0.0) * up,
    "swigluoai_and_mul": _swigluoai,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_fast": _gelu_tanh,
    "quick_gelu": _quick_gelu,
    "relu2": lambda x: torch.relu(x).square(),
}


class ActivationProblem(Problem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.packed = self.inputs[0].shape[-1] != self.shape[-1]

    def function(self) -> Function:
        if self.op not in _FUNCTIONS:
            raise NotImplementedError(f"it has no {self.op}")
        return _FUNCTIONS[self.op]

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        function, params = self.function(), self.params

        def whole(inputs: Tensors) -> Any:
            return function(*self.apart(inputs), **params)

        return wrap(whole)

    def apart(self, tensors: Sequence[Any]) -> list[Any]:
        if not self.packed:
            return list(tensors)
        x, *others = tensors
        if self.op == "swigluoai_and_mul":
            return [x[..., 0::2], x[..., 1::2], *others]
        halves = x.chunk(2, dim=-1)
        return [*(reversed(halves) if self.op == "mul_and_silu" else halves), *others]


PROBLEM = ActivationProblem
