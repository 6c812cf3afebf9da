"""A user's op as the engine and the providers see it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.errors import OpError
from gpubench._engine.problem import Function, Problem, Tensors
from gpubench._engine.tensors import engine_dtype, spec_to_json
from gpubench._user_op.definition import Definition
from gpubench._user_op.instance import Binding, Instance, Outline, Point
from gpubench._user_op.signature import returned_tensors


class UserProblem(Problem):
    def __init__(self, request: dict[str, Any], binding: Binding) -> None:
        super().__init__(request)
        self._binding, outline = binding, binding.outline
        # These have the op's own dtypes, some of which the engine sees only as bits.
        self.inputs, self.outputs = outline.inputs, outline.outputs
        positional = binding.calls.argument_names
        self.keywords = {name: value for name, value in binding.params.items() if name not in positional}
        self.details = {"truth": outline.remark} if outline.remark else {}
        self.dy_count = len(self.inputs) - len(binding.calls.tensors)

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        function = wrap(self._binding.definition.reference)

        def call(inputs: Tensors) -> Any:
            try:
                return self._binding.calls.reference(inputs, function)
            except RuntimeError as error:
                if self.on_gpu and torch.cuda.is_current_stream_capturing():
                    raise NotImplementedError(
                        "the reference waits for the GPU, so it needs --timer events"
                    ) from error
                raise

        return call

    def arguments(self, tensors: Tensors) -> list[Any]:
        rest = iter(tensors)
        return [next(rest) if isinstance(item, Tensor) else item for item in self._binding.calls.arguments]

    def forward(
        self, function: Callable[[Tensors], Any], tensors: Tensors
    ) -> tuple[Tensors, Tensors, Tensors]:
        return self._binding.forward(function, tensors)

    def tensors_in(self, result: object) -> list[Tensor]:
        return returned_tensors(result)

    def outputs_in(self, result: object, inputs: Tensors) -> list[Tensor]:
        """A function may return the tensors that it changed in place, or leave them out."""
        tensors = self.tensors_in(result)
        aliases = self._binding.outline.signature.returned_aliases if self.mode == "fwd" else {}
        if len(tensors) == len(self.outputs) + len(aliases):
            return [tensor for position, tensor in enumerate(tensors) if position not in aliases]
        if len(tensors) <= len(self.outputs):
            return tensors
        changed = {item.data_ptr() for item, spec in zip(inputs, self.inputs, strict=True) if spec.in_place}
        return [tensor for tensor in tensors if tensor.data_ptr() not in changed]


_EXAMPLE_VALUES: dict[str, Any] = {"float": 1.0, "bool": False, "text": "", "int": 8, "any": 8}


class UserOp:
    # `gpubench new` shows the tensors of the first of these that the op takes.
    example_dtypes: tuple[torch.dtype, ...] = (torch.bfloat16, torch.float32, torch.int32)

    def __init__(self, definition: Definition) -> None:
        self.definition = definition

    def describe(self) -> dict[str, Any]:
        definition = self.definition
        return {
            "name": definition.name,
            "summary": definition.summary or "your op",
            "digest": definition.digest,
            "dimensions": [axis for axis in ("rows", "d") if axis in definition.axes],
            "takes_dtype": "dtype" in definition.axes,
            "params": [{"name": p.name, "kind": p.kind, "default": p.default} for p in definition.parameters],
        }

    def definition_at(self, point: Point) -> Definition:
        return self.definition

    def instance(self, point: Point) -> Instance:
        return Instance(self.definition_at(point), point)

    def binding(self, point: Point) -> Binding:
        return Binding(self.definition_at(point), point)

    def problem(self, request: dict[str, Any], binding: Binding) -> Problem:
        return UserProblem(request, binding)

    def example(self) -> dict[str, Any]:
        """The tensors of a small case."""
        params = {p.name: _EXAMPLE_VALUES[p.kind] for p in self.definition.parameters if p.required}
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        errors = []
        for dtype in self.example_dtypes:
            try:
                point = Point(4, 256, dtype, params, "fwd", device, seed=0, free_bytes=1 << 33)
                return {"dtype": engine_dtype(dtype), **tensors_json(self.instance(point).outline)}
            except OpError as error:
                errors.append(error)
        raise errors[0]


def tensors_json(outline: Outline) -> dict[str, Any]:
    return {
        "inputs": [spec_to_json(spec) for spec in outline.inputs],
        "outputs": [spec_to_json(spec) for spec in outline.outputs],
    }
