"""The kernel of a row-wise function, for one set of shapes, strides and dtypes."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from gpubench._engine.abi import call_engine
from gpubench._engine.tensors import Spec
from gpubench._formulas.layout import Layout
from gpubench._formulas.refusals import Untraceable, isolated, watching_switches
from gpubench._formulas.row_functor import VECTOR_BYTES, RowFunctor
from gpubench._formulas.rows import RowTracer, Target, plan_rows
from gpubench._formulas.trace import Read, Storage, Symbol, Write


def alignments_of(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    return tuple(math.gcd(tensor.data_ptr(), VECTOR_BYTES) for tensor in tensors)


class RowKernel:
    """function(*inputs) as one kernel. Its tensors are those inputs, and then the outputs.

    Raises Untraceable. With `contiguous`, the outputs are so whatever strides the function gives them.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Spec], contiguous: bool = False
    ) -> None:
        self.changed: list[int] = []  # the inputs that it writes
        self.outputs: list[Spec] = []
        self.functor: RowFunctor | None = None  # None if there are no elements to write
        self._compiled: dict[tuple[int, ...], int] = {}
        isolated(lambda: self._trace(function, inputs, contiguous))

    def _trace(self, function: Callable[..., Any], specs: Sequence[Spec], contiguous: bool) -> None:
        metas = [
            torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype, device="meta") for spec in specs
        ]
        inputs = [Symbol(meta, Storage(position)) for position, meta in enumerate(metas)]
        with RowTracer([spec.dtype for spec in specs]) as tracer, watching_switches():
            returned, self._structure = tree_flatten(function(*inputs))
        targets = self._changes(inputs)
        self.changed = sorted({target.tensor for target in targets})
        own = {(inputs[i].place, inputs[i].shape, Layout.of(metas[i])): i for i in self.changed}

        def position_of(item: object) -> int:
            if not isinstance(item, Symbol):
                raise Untraceable(f"it returns a {type(item).__name__} that is not computed from its tensors")
            if (position := own.get((item.place, item.shape, Layout.of(item.meta)))) is not None:
                return position
            strides = [0] * item.ndim if contiguous or 0 in item.stride() else item.stride()
            order = sorted(range(item.ndim), key=lambda dim: -strides[dim])
            metas.append(torch.empty_permuted(item.shape, order, dtype=item.dtype, device="meta"))
            self.outputs.append(Spec.of(f"out{len(self.outputs)}", metas[-1]))
            targets.append(Target(len(metas) - 1, Layout.of(metas[-1]), item.read()))
            return len(metas) - 1

        self._returned = [None if item is None else position_of(item) for item in returned]
        if targets := [target for target in targets if target.numel]:
            plan = plan_rows(
                targets, [metas[target.tensor].shape for target in targets], tracer.reduced_shapes
            )
            self.functor = RowFunctor(plan, [meta.dtype for meta in metas])

    @staticmethod
    def _changes(inputs: Sequence[Symbol]) -> list[Target]:
        targets = []
        for position, tensor in enumerate(inputs):
            write = tensor.place.contents
            while isinstance(write, Write):
                if not all(stride for _, stride in write.layout.modes):
                    raise write.origin.refusal("writes to elements that share their memory")
                targets.append(Target(position, write.layout, Read(write.layout, tensor.read().contents)))
                write = write.before
        return targets

    def empty_outputs(self, device: torch.device) -> list[Tensor]:
        return [torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=device) for x in self.outputs]

    def result(self, tensors: Sequence[Tensor]) -> Any:
        """What the function returns."""
        return tree_unflatten([None if at is None else tensors[at] for at in self._returned], self._structure)

    def launch(self, tensors: Sequence[Tensor]) -> None:
        """On the current stream of their device. The first launch compiles."""
        if (functor := self.functor) is None:
            return
        device, alignments = tensors[0].device, alignments_of(tensors)
        gpu, stream = -1, 0
        if device.type == "cuda":
            gpu, stream = device.index, torch.cuda.current_stream(device).cuda_stream
        if (key := (gpu, *alignments)) not in self._compiled:
            self._compiled[key] = call_engine("compile_rows", functor.source(alignments), gpu)
        arguments = (ctypes.c_uint64 * (1 + len(tensors)))(functor.segments, *(x.data_ptr() for x in tensors))
        blocks = -(-functor.segments * functor.shape.lanes // functor.shape.threads)
        call_engine("launch_rows", self._compiled[key], arguments, gpu, blocks, functor.shape.threads, stream)
