"""A problem as Python providers see it, and a function that solves one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.tensors import device_of, spec_from_json

Tensors = Sequence[Tensor]
Function = Callable[..., Any]


class Problem:
    """Each family of ops has a subclass: see _providers/families.py and _user_op/op.py."""

    packed = False  # Its first input holds both the gate and `up`.
    routed = False  # It has experts or routing weights.
    named_inputs: tuple[str, ...] = ()  # inputs that only some cases have, which are passed by name
    users_classes: tuple[type, ...] = ()  # those of the op's file, which no provider may patch
    is_judged = True  # It has a reference.
    formula: Function | None = None  # a user's `activation`, with its parameters bound
    poisons_results = True  # What a function returns is its own, and may be overwritten once it is read.

    def __init__(self, request: dict[str, Any]) -> None:
        problem = request["problem"]
        self.op: str = problem["op"]
        self.family: str = problem["family"]
        self.mode: str = problem["mode"]
        self.layout: str = problem["layout"]
        self.shape: list[int] = problem["shape"]
        self.params: dict[str, Any] = problem["params"]
        self.keywords = dict(self.params)  # what a function may take by name
        self.inputs = [spec_from_json(tensor) for tensor in problem["inputs"]]
        self.outputs = [spec_from_json(tensor) for tensor in problem["outputs"]]
        self.dy_count = 0 if self.mode == "fwd" else 1  # They are the last inputs.
        self.device = device_of(request["device"])
        self.stream: int = request["stream"]
        self.details: dict[str, str] = {}  # for each of its rows

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def as_requested(self, request: dict[str, Any]) -> Problem:
        """The same problem with the request's shapes and strides, which `check` varies."""
        varied = copy.copy(self)
        varied.inputs, varied.outputs = (
            [
                replace(spec, shape=asked.shape, strides=asked.strides)
                for spec, asked in zip(specs, map(spec_from_json, request["problem"][side]), strict=True)
            ]
            for side, specs in (("inputs", self.inputs), ("outputs", self.outputs))
        )
        return varied

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        """The op in plain PyTorch, passed through `wrap`. It takes the inputs without any dy."""
        raise NotImplementedError(f"it has no {self.op}")

    def arguments(self, tensors: Tensors) -> list[Any]:
        """What a function takes by position, given the inputs without any dy."""
        return list(tensors)

    def unpack(self, tensors: Sequence[Any]) -> list[Any]:
        """The tensors, with a packed first one replaced by views of its gate and its `up`."""
        return list(tensors)

    def forward(
        self, function: Callable[[Tensors], Any], tensors: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        """Runs `function` under autograd. Gives its results, those that have a dy, and the leaves."""
        inputs = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in tensors]
        with torch.enable_grad():
            results = self.tensors_in(function(inputs))
        return results, results, [tensor for tensor in inputs if tensor.requires_grad]

    def tensors_in(self, result: object) -> list[Tensor]:
        values = result if isinstance(result, tuple | list) else [result]
        return [item for item in values if isinstance(item, Tensor)]

    def outputs_in(self, result: object, inputs: Tensors) -> list[Tensor]:
        """The outputs in what a launch on `inputs` returned."""
        return self.tensors_in(result)


@dataclass
class Solution:
    # It takes the inputs and the outputs, and returns new outputs, or FILLED after filling those given.
    function: Callable[[Tensors, Tensors], Any]
    forward_only: bool = False  # Autograd supplies its backward.
    dependent_launch: bool = False
    in_place: bool = False  # It may overwrite its inputs, and return views of them.
    defines_kernels: bool = False  # It is a problem's solution, and must run a kernel of its own.
    needs_zeros: bool = False  # Its outputs must hold zeros before each call.
    assumption: str = ""  # how gpubench chose to call it, which its row adds to a failure
    details: Callable[[], dict[str, str]] = field(default=dict)


FILLED = object()


def require_gpu(problem: Problem) -> None:
    if not problem.on_gpu:
        raise NotImplementedError("it needs a CUDA device")
