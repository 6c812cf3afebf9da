"""A Python provider on one problem: its views, its autograd graphs and the outputs that it allocated."""

from __future__ import annotations

import contextlib
import ctypes
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gpubench._engine.abi import Addresses
from gpubench._engine.errors import WrongResultError
from gpubench._engine.problem import FILLED, Problem, Solution, Tensors
from gpubench._engine.tensors import (
    Spec,
    bits_of,
    copy_of,
    is_dense,
    on_stream,
    same_bits,
    unexpanded,
    view_of,
)
from gpubench._providers.extension_build import begin_call
from gpubench._providers.functions import noting_triton_kernels

_LARGE_RESULT = 1 << 30
_POISON = 0x3F  # fills each byte of a result that has been read. It is no NaN, which a kernel could detect.
# With M_PERTURB, malloc fills new memory with the complement of the value's low byte: 0xFF, which is NaN.
_M_PERTURB, _PERTURB_TO_NAN = -6, 0x100


@dataclass
class _Slot:
    inputs: list[Tensor]
    outputs: list[Tensor]
    # A slot keeps its returned tensors until its next launch, so they rotate and are as cold as the engine's.
    returned: Any = FILLED
    is_unread: bool = False  # Python has launched it since its results were last read.
    forward: tuple[Tensors, Tensors, Tensors] | None = None
    # What that forward pass keeps for its backward pass, and a copy of each.
    saved: list[tuple[Tensor, Tensor]] = field(default_factory=list)


class Prepared:
    def __init__(self, problem: Problem, solution: Solution) -> None:
        self.solution = solution
        self._problem = problem
        self._autograd = solution.forward_only and problem.mode != "fwd"
        self._specs = [*problem.inputs, *problem.outputs]
        self._slots: dict[int, _Slot] = {}
        self._overwrites_saved: bool | None = None  # whether its backward pass overwrites what was saved
        self._is_poisoning = False
        self._triton_details: dict[str, str] | None = None  # of its first launch
        self._poisoned: set[int] = set()  # the addresses of results that have been read

    @property
    def needs_restoring(self) -> bool:
        return self.solution.needs_zeros or bool(self._overwrites_saved)

    def _slot(self, addresses: Addresses) -> _Slot:
        key = addresses.tensors[0] if self._specs else 0
        if key not in self._slots:
            device, count = self._problem.device, len(self._problem.inputs)
            views = [view_of(addresses.tensors[i], spec, device) for i, spec in enumerate(self._specs)]
            self._slots[key] = _Slot(views[:count], views[count:])
        return self._slots[key]

    def _forward(self, slot: _Slot) -> tuple[Tensors, Tensors, Tensors]:
        operands = slot.inputs[: -self._problem.dy_count]
        forward = self._problem.forward(lambda inputs: self.solution.function(inputs, []), operands)
        _, with_dy, _ = forward
        if len(with_dy) != self._problem.dy_count or not all(result.requires_grad for result in with_dy):
            raise NotImplementedError("autograd cannot differentiate it; a backward function takes `dy`")
        return forward

    def bind(self, addresses: Addresses) -> None:
        slot = self._slot(addresses)
        if self._autograd and self._problem.mode == "bwd":
            slot.forward, slot.saved = None, []
            saved: list[Tensor] = []

            def keep(tensor: Tensor) -> Tensor:
                saved.append(tensor.data)
                return saved[-1]

            # With hooks, autograd also lets a backward pass run again after a saved tensor has changed.
            with on_stream(self._problem.stream):
                with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                    slot.forward = self._forward(slot)
                if self._overwrites_saved is not False:
                    held = filter(is_dense, (*saved, *_attributes_of_graph(slot.forward[1])))
                    slot.saved = [(tensor, copy_of(tensor)) for tensor in map(unexpanded, held)]
            saved.clear()

    def restore(self, addresses: Addresses) -> None:
        slot = self._slot(addresses)
        with on_stream(self._problem.stream):
            for tensor, copy in slot.saved:
                bits_of(tensor).copy_(bits_of(copy))
            for output in slot.outputs if self.solution.needs_zeros else ():
                bits_of(output).zero_()

    def _note_overwriting(self, slot: _Slot) -> None:
        """A forward pass that works in place may save what it wrote over an input, which is then refilled."""
        is_intact = all(same_bits(*pair) for pair in slot.saved)
        self._overwrites_saved = self.solution.in_place or not is_intact
        if not self._overwrites_saved:
            slot.saved = []

    def poison_free_memory(self) -> None:
        problem = self._problem
        if not problem.on_gpu:
            self._is_poisoning = bool(ctypes.CDLL(None).mallopt(_M_PERTURB, _PERTURB_TO_NAN))
            return
        with on_stream(problem.stream):
            for segment in torch.cuda.memory_snapshot():
                is_ours = (segment["device"], segment["stream"]) == (problem.device.index, problem.stream)
                # The free blocks of a graph's own pool may hold its results.
                for block in segment["blocks"] if is_ours and not any(segment["segment_pool_id"]) else ():
                    if block["state"] == "inactive":
                        spec = Spec("", torch.int64, (block["size"] // 8,), (1,))
                        view_of(block["address"], spec, problem.device).fill_(-1)

    def stop_poisoning(self) -> None:
        if self._is_poisoning:
            self._is_poisoning = not ctypes.CDLL(None).mallopt(_M_PERTURB, 0)

    def launch(self, addresses: Addresses) -> None:
        if self._triton_details is not None:
            return self._launch(addresses)
        self._triton_details = {}
        with noting_triton_kernels(self._triton_details):
            return self._launch(addresses)

    def _launch(self, addresses: Addresses) -> None:
        slot = self._slot(addresses)
        slot.returned, slot.is_unread = FILLED, True
        begin_call()
        with on_stream(self._problem.stream):
            if not self._autograd:
                slot.returned = self.solution.function(slot.inputs, slot.outputs)
                return
            results, seeded, leaves = slot.forward or self._forward(slot)
            dys = slot.inputs[-self._problem.dy_count :]
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(
                    seeded, leaves, dys, retain_graph=bool(slot.forward), materialize_grads=True
                )
            slot.returned = [*([] if slot.forward else [result.detach() for result in results]), *gradients]

    def collect(self) -> None:
        self.stop_poisoning()
        with on_stream(self._problem.stream), torch.no_grad():
            for slot in self._slots.values():
                if self._overwrites_saved is None and slot.forward:
                    self._note_overwriting(slot)
                if slot.returned is not FILLED:
                    self._copy_returned(slot)
                    # No graph records the default stream, so nothing will write these again.
                    if not self._problem.stream and sum(out.nbytes for out in slot.outputs) > _LARGE_RESULT:
                        slot.returned = FILLED

    def details(self) -> dict[str, str]:
        return (self._triton_details or {}) | self.solution.details() | self._problem.details

    def first_result(self, addresses: Addresses) -> dict[str, int]:
        slot = self._slot(addresses)
        result = (self._results(slot) or slot.outputs)[0]
        with contextlib.suppress(RuntimeError):
            matrix = result.view(-1, result.shape[-1])
            if matrix.stride(1) == 1:
                return {"address": matrix.data_ptr(), "row_stride": max(matrix.stride(0), matrix.shape[1])}
        raise NotImplementedError(
            f"a matrix product cannot read its result, whose strides are {result.stride()}"
        )

    def memory_use(self, addresses: Addresses) -> dict[str, int]:
        if not self._problem.on_gpu:
            return {}
        slot, device = self._slot(addresses), self._problem.device
        slot.returned = FILLED
        # The allocator rounds sizes up, which is not the provider's doing.
        before = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
        torch.cuda.reset_peak_memory_stats(device)
        self.launch(addresses)
        after = torch.cuda.memory_stats(device)
        peak, kept = (after.get(f"requested_bytes.all.{when}", 0) for when in ("peak", "current"))
        return {"peak": peak - before, "scratch": peak - kept}

    def _results(self, slot: _Slot) -> Tensors:
        return [] if slot.returned is FILLED else self._problem.outputs_in(slot.returned, slot.inputs)

    def _copy_returned(self, slot: _Slot) -> None:
        problem, targets = self._problem, slot.outputs
        returned = self._results(slot)
        if problem.packed and problem.mode != "fwd" and returned and returned[-1].shape != targets[-1].shape:
            targets = [*targets[:-1], *problem.unpack(targets[-1:])]
        if problem.mode == "fwd_bwd" and len(returned) < len(targets):
            raise NotImplementedError("it gives only the gradients, and fwd_bwd needs the result before them")
        for value in returned:
            if type(value) not in (Tensor, torch.nn.Parameter):
                raise WrongResultError(f"it returned a {type(value).__name__}, which could put off its work")
        found, wanted = (
            [(tuple(t.shape), t.dtype, t.device.type) for t in side] for side in (returned, targets)
        )
        if found != wanted:
            raise TypeError(f"it returned {found}, and the op's outputs are {wanted}")
        for value, target in zip(returned, targets, strict=True):
            if slot.is_unread and value.data_ptr() in self._poisoned and _is_poison(value):
                raise WrongResultError(
                    "it returned the tensor of an earlier call, and did not write it again", "stale"
                )
            bits_of(target).copy_(bits_of(value))
        slot.is_unread = False
        # Poison the results, so that a provider fails if it returns them again without writing them.
        ours = {tensor.untyped_storage().data_ptr() for tensor in slot.inputs + slot.outputs}
        for value in returned if problem.poisons_results else []:
            if value.untyped_storage().data_ptr() not in ours:
                bits = unexpanded(bits_of(value))
                bits.fill_(_poison_of(bits))
                self._poisoned.add(value.data_ptr())


def _poison_of(bits: Tensor) -> int:
    return int.from_bytes(bytes([_POISON]) * bits.itemsize, "little")


def _is_poison(tensor: Tensor) -> bool:
    """A tensor of under 8 bytes may hold the poison by chance, so it does not count."""
    bits = bits_of(tensor)
    return tensor.nbytes >= 8 and all(int(bound) == _poison_of(bits) for bound in bits.aminmax())


def _attributes_of_graph(results: Tensors) -> list[Tensor]:
    """The tensors that autograd functions have set on their `ctx`."""
    nodes, waiting = set(), [result.grad_fn for result in results]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [following for following, _ in node.next_functions]
    held = tree_leaves([getattr(node, "__dict__", {}) for node in nodes])
    return [item.data for item in held if isinstance(item, Tensor)]
