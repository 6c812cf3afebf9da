"""A Python provider on one case: its views, its autograd graphs and the outputs that it allocated."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from gpubench._case import Case, Solution
from gpubench._engine import Call
from gpubench._tensors import on_stream, poison, tensors_in, view_of


@dataclass
class _Slot:
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    # Each slot keeps its own until its next launch, so they rotate, and are as cold as the engine's.
    returned: list[torch.Tensor] = field(default_factory=list)
    forward: tuple[torch.Tensor, list[torch.Tensor]] | None = None  # the output, and the leaves it came from


class Prepared:
    def __init__(self, case: Case, solution: Solution) -> None:
        self.solution = solution
        self._case = case
        self._autograd = solution.forward_only and case.mode != "fwd"
        self._slots: dict[int, _Slot] = {}

    def _slot(self, call: Call) -> _Slot:
        key = call.outputs[0].data
        if key not in self._slots:
            inputs = [view_of(tensor) for tensor in call.inputs[: call.input_count]]
            self._slots[key] = _Slot(
                inputs, [view_of(tensor) for tensor in call.outputs[: call.output_count]]
            )
        return self._slots[key]

    def _forward(self, slot: _Slot) -> tuple[torch.Tensor, list[torch.Tensor]]:
        inputs = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in slot.inputs[:-1]]
        with torch.enable_grad():
            output = self.solution.function(inputs, [])
        if not isinstance(output, torch.Tensor) or not output.requires_grad:
            raise NotImplementedError("autograd cannot differentiate it; a backward function takes `dy`")
        return output, [tensor for tensor in inputs if tensor.requires_grad]

    def bind(self, call: Call) -> None:
        slot = self._slot(call)
        if self._autograd and self._case.mode == "bwd":
            with on_stream(call.stream):
                slot.forward = None
                slot.forward = self._forward(slot)

    def launch(self, call: Call) -> None:
        slot = self._slot(call)
        slot.returned = []
        with on_stream(call.stream):
            if not self._autograd:
                slot.returned = tensors_in(self.solution.function(slot.inputs, slot.outputs))
                return
            output, leaves = slot.forward or self._forward(slot)
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(
                    output, leaves, slot.inputs[-1], retain_graph=bool(slot.forward)
                )
            slot.returned = [*([] if slot.forward else [output.detach()]), *gradients]

    def collect(self, call: Call) -> None:
        with on_stream(call.stream), torch.no_grad():
            for slot in self._slots.values():
                if slot.returned:
                    self._copy_returned(slot)

    def _copy_returned(self, slot: _Slot) -> None:
        targets = slot.outputs
        if self._case.packed and self._case.mode != "fwd" and len(slot.returned) == len(targets) + 1:
            targets = [*targets[:-1], *self._case.apart(targets[-1:])]
        returned, wanted = (
            [(tuple(t.shape), t.dtype, t.device.type) for t in side] for side in (slot.returned, targets)
        )
        if returned != wanted:
            raise TypeError(f"it returned {returned}, and the op's outputs are {wanted}")
        ours = {tensor.untyped_storage().data_ptr() for tensor in slot.inputs + slot.outputs}
        for value, target in zip(slot.returned, targets, strict=True):
            target.copy_(value)
        for value in slot.returned:
            if value.untyped_storage().data_ptr() not in ours:
                poison(value)
