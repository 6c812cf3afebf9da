"""A case, and a Python function that solves it."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpubench._engine import Call, ask

if TYPE_CHECKING:
    from torch import Tensor

Tensors = Sequence["Tensor"]

# Takes the case's inputs and outputs. It returns new outputs, or None after filling those given.
Function = Callable[[Tensors, Tensors], Any]


@dataclass(frozen=True)
class Case:
    op: str
    mode: str
    layout: str
    params: dict[str, Any]
    on_gpu: bool
    form: str  # gated, unary or other

    @staticmethod
    def of(call: Call) -> Case:
        params: dict[str, Any] = {
            p.name.decode(): p.text.decode() if p.text else p.number for p in call.params[: call.param_count]
        }
        op = call.op.decode()
        if op == "ragged_attention":
            params |= {"head_dim": int(params["head_dim"]), "max_length": call.shape[2]}
        form = "gated" if op == "silu_and_mul_fp8" else ask("gpubench_describe_op", op).split()[1]
        return Case(op, call.mode.decode(), call.layout.decode(), params, bool(call.stream), form)

    @property
    def packed(self) -> bool:
        return self.form == "gated" and self.layout == "packed"

    def apart(self, tensors: Tensors) -> list[Tensor]:
        """The same tensors, with a packed first one as views of its gate and its up."""
        if not self.packed:
            return list(tensors)
        x, *others = tensors
        if self.op == "swigluoai_and_mul":
            return [x[..., 0::2], x[..., 1::2], *others]
        halves = x.chunk(2, dim=-1)
        return [*(reversed(halves) if self.op == "mul_and_silu" else halves), *others]


@dataclass
class Solution:
    function: Function
    forward_only: bool = False  # autograd supplies its backward
    dependent_launch: bool = False
    details: Callable[[], dict[str, str]] = field(default=dict)


def require(module: str, package: str) -> Any:
    """Imports a module, or declines the case with the command that installs it."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise NotImplementedError(f"{module.partition('.')[0]} is not installed: pip install {package}")
    return importlib.import_module(module)


def require_gpu(case: Case) -> None:
    if not case.on_gpu:
        raise NotImplementedError("it needs a CUDA device")
