"""Runs a tape again: as it was recorded, in fp64, or in fp64 with noise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from gpubench._engine.tensors import copy_of, storage_bytes
from gpubench._user_op import operators
from gpubench._user_op.errors import is_out_of_memory
from gpubench._user_op.formats import component, components, fp64_dtype
from gpubench._user_op.operators import Kind
from gpubench._user_op.tape import Step, Storage, Tape, View

# Each is called with its step's operands and results, and may overwrite those results.
Overrides = Mapping[Step, Callable[[list[Tensor], list[Tensor]], None]]


class Diverged(Exception):
    """The replay cannot follow the tape, as when a result has another shape."""


class Observer(Protocol):
    def operand(self, step: Step, view: View, tensor: Tensor) -> Tensor:
        """What the step gets in place of `tensor`, which must be left as it is."""

    def results(self, step: Step, operands: list[Tensor], results: list[Tensor]) -> None:
        """May alter the results in place."""


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def replay(
    tape: Tape,
    values: Sequence[Tensor],
    *,
    in_fp64: bool,
    observer: Observer | None = None,
    overrides: Overrides | None = None,
) -> list[Tensor]:
    """The tape's outputs. `values` lie in their storages as the recorded inputs did."""
    memory = _Memory(in_fp64, {view.storage for step in tape.steps for view in step.written})
    for view, tensor in zip(tape.inputs, values, strict=True):
        memory.sources[view.storage] = storage_bytes(tensor).view(view.storage.dtype)
    last_use = {view.storage: step for step in tape.steps for view in (*step.operands, *step.results)}
    kept = {view.storage for view in tape.outputs}
    try:
        with torch.no_grad():
            for step in tape.steps:
                _run(step, memory, observer, overrides or {})
                for view in (*step.operands, *step.results):
                    if last_use[view.storage] is step and view.storage not in kept:
                        memory.buffers.pop(view.storage, None)
            return [memory.read(view) for view in tape.outputs]
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        raise Diverged from error


def _run(step: Step, memory: _Memory, observer: Observer | None, overrides: Overrides) -> None:
    if step.name in operators.UNINITIALISED:
        return
    originals = {view: memory.read(view) for view in step.operands}
    operands = dict(originals)
    if observer:
        operands = {view: observer.operand(step, view, tensor) for view, tensor in originals.items()}
    result = _call_in_fp64(step, operands) if memory.in_fp64 else step.call(step.arguments_with(operands))
    for view in step.written:
        if operands[view] is not originals[view] or view.is_reinterpreted:
            memory.write(view, operands[view])
    for created, tensor in zip(step.created, result, strict=True):
        if created:
            memory.adopt(created, tensor)
    del operands, result
    if observer or step in overrides:
        read, results = [originals[view] for view in step.operands], list(map(memory.read, step.results))
        if observer:
            observer.results(step, read, results)
        if step in overrides:
            overrides[step](read, results)


def _call_in_fp64(step: Step, operands: dict[View, Tensor]) -> list[Any]:
    if step.kind is not Kind.FOREIGN:
        arguments = step.arguments_with(operands)
        arguments |= {
            key: fp64_dtype(item) for key, item in arguments.items() if isinstance(item, torch.dtype)
        }
        if step.operands:
            arguments |= operators.for_fp64(step.name, arguments, step.operands[0].dtype)
        try:
            if step.operands and all(view.is_float for view in step.operands):
                return step.call(arguments)
            # Integers that are divided, and factories without a dtype, give the default dtype.
            with _default_dtype(torch.float64):
                return step.call(arguments)
        except (RuntimeError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
        step.kind = Kind.FOREIGN
    operands.update({view: tensor.to(view.dtype) for view, tensor in operands.items()})
    return step.call(step.arguments_with(operands))


class _Memory:
    """A flat tensor for each storage that is in use."""

    def __init__(self, in_fp64: bool, written: set[Storage]) -> None:
        self.in_fp64, self._written = in_fp64, written
        self.sources: dict[Storage, Tensor] = {}
        self.buffers: dict[Storage, Tensor] = {}

    def read(self, view: View) -> Tensor:
        if view.is_reinterpreted:
            return _window(self._as_recorded(view), view).to(self._dtype(view.dtype))
        return _window(self._buffer(view.storage), view)

    def write(self, view: View, tensor: Tensor) -> None:
        if view.is_reinterpreted:
            recorded = self._as_recorded(view)
            _window(recorded, view).copy_(tensor)
            altered = recorded.view(view.storage.dtype)
            self._buffer(view.storage)[: altered.numel()] = altered
        else:
            self.read(view).copy_(tensor)

    def adopt(self, view: View, tensor: Tensor | None) -> None:
        # An operator may leave out, or return empty, a workspace that it needs in another dtype only.
        if tensor is None or 0 in (tensor.numel(), view.shape.numel()):
            if tensor is not None and tensor.shape != view.shape and tensor.dim() == len(view.shape) > 1:
                raise Diverged
            return
        if tensor.shape != view.shape:
            raise Diverged
        tensor = tensor.to(self._dtype(view.dtype))
        flat = components(tensor)
        fills_storage = flat.untyped_storage().nbytes() == view.storage.size * flat.element_size()
        same_layout = (tensor.stride(), tensor.storage_offset()) == (view.strides, view.offset)
        if fills_storage and same_layout and not view.conjugated and view.storage not in self.buffers:
            self.buffers[view.storage] = flat.as_strided((view.storage.size,), (1,), 0)
        else:
            self.write(view, tensor)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        return fp64_dtype(dtype) if self.in_fp64 else dtype

    def _buffer(self, storage: Storage) -> Tensor:
        if storage not in self.buffers:
            dtype, source = self._dtype(storage.dtype), self.sources.get(storage, storage.constant)
            if source is not None and source.numel() == storage.size:
                # Some dtypes have no kernel for copying.
                needs_copy = dtype == source.dtype and storage in self._written
                self.buffers[storage] = copy_of(source) if needs_copy else source.to(dtype)
            else:
                zeros = torch.zeros(storage.size * dtype.itemsize, dtype=torch.uint8, device=storage.device)
                self.buffers[storage] = zeros.view(dtype)
        return self.buffers[storage]

    def _as_recorded(self, view: View) -> Tensor:
        """The storage rounded to its recorded dtype, with those bits read as the view's dtype."""
        raw = self._buffer(view.storage).to(view.storage.dtype).view(torch.uint8)
        return raw[: raw.numel() - raw.numel() % view.dtype.itemsize].view(component(view.dtype))


def _window(flat: Tensor, view: View) -> Tensor:
    if view.dtype.is_complex:
        flat = torch.view_as_complex(flat[: flat.numel() // 2 * 2].view(-1, 2))
    tensor = flat.as_strided(view.shape, view.strides, view.offset)
    tensor = tensor.conj() if view.conjugated else tensor
    return torch._neg_view(tensor) if view.negated else tensor
