"""A user's op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gpubench._problem import Function, Problem, Tensors
from gpubench._user_op import Binding, returned_tensors


class UserProblem(Problem):
    is_judged = True

    def __init__(self, request: dict[str, Any], binding: Binding) -> None:
        super().__init__(request)
        self._binding, outline = binding, binding.outline
        # These have the op's own dtypes, some of which the engine sees only as bits.
        self.inputs, self.outputs = outline.inputs, outline.outputs
        self.keywords = {
            name: value for name, value in binding.params.items() if name not in binding.calls.argument_names
        }
        self.details = {"truth": outline.remark} if outline.remark else {}
        self.dy_count = len(self.inputs) - len(binding.calls.tensors)

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        function = wrap(self._binding.definition.reference)

        def call(inputs: Tensors) -> Any:
            try:
                return self._binding.call_reference(inputs, function)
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
        changed = {
            tensor.data_ptr() for tensor, spec in zip(inputs, self.inputs, strict=True) if spec.in_place
        }
        return [tensor for tensor in tensors if tensor.data_ptr() not in changed]
