"""Runs the reference in the case's dtypes, and records what it does."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpubench._engine.errors import OpError
from gpubench._engine.tensors import Spec, copy_of, same_bits
from gpubench._user_op import analysis
from gpubench._user_op.calls import Calls
from gpubench._user_op.definition import Definition
from gpubench._user_op.formats import fp64_dtype
from gpubench._user_op.grading import Report
from gpubench._user_op.signature import Signature, returned_tensors
from gpubench._user_op.tape import Recorder, RecurrentLayers, Tape
from gpubench._user_op.truth import agree

_DY_SEED = 0xD1
_STATISTICS = "the running statistics"
# An input of more bytes is not copied for the reference, unless the reference is known to change it.
_LARGEST_COPY = 1 << 28

# Takes the same part of the graded tensors, or of their masks.
Part = Callable[[Sequence[Tensor | None]], list[Tensor | None]]


@dataclass
class Run:
    values: list[Tensor]  # the inputs, and then each dy
    eager: list[Tensor]  # the graded tensors
    specified: list[Tensor | None]
    tape: Tape


class Runner:
    def __init__(
        self,
        definition: Definition,
        calls: Calls,
        signature: Signature,
        graded: Sequence[Spec],
        *,
        mode: str,
        device: torch.device,
    ) -> None:
        self.calls, self._definition, self._signature = calls, definition, signature
        # A model has hundreds of running statistics, so they are graded as one tensor.
        count = sum(index >= calls.varying_count for index in signature.changed) if mode == "fwd" else 0
        self._statistics = graded[len(graded) - count :]
        self._graded = list(graded[: len(graded) - count])
        if count:
            size = sum(math.prod(spec.shape) for spec in self._statistics)
            self._graded.append(Spec(_STATISTICS, graded[-1].dtype, (size,), (1,)))
        self.names = [spec.name for spec in self._graded]
        self.mode, self._device = mode, device
        self.returned_count = sum(not spec.in_place for spec in graded)

    def guarding(self, what: str) -> contextlib.AbstractContextManager[None]:
        return self.calls.guarding(what, self._definition.reference)

    def run(self, tensors: Sequence[Tensor], seed: int) -> Run:
        masks = self.calls.masks(self._signature, tensors)
        with self.guarding("`reference`"):
            values = [*tensors, *self._dys(masks, seed)]
        eager, tape = self.record(values)
        self._require_shapes(eager)
        return Run(values, eager, self._graded_masks(masks, eager), tape)

    def record(self, values: Sequence[Tensor]) -> tuple[list[Tensor], Tape]:
        """The graded tensors for values of any shape."""
        with self.calls.running("reference"):
            copies = self._copies(values)
            recorder = Recorder(copies)
            eager = self._call(copies, recorder)
            tape = recorder.finish(eager)
            del copies
            # The reference may return a buffer that it keeps, and writes again in its next run.
            return [copy_of(tensor, self._device) for tensor in eager], tape

    def _copies(self, values: Sequence[Tensor]) -> list[Tensor]:
        return [
            copy_of(tensor) if tensor.nbytes <= _LARGEST_COPY or index in self._signature.changed else tensor
            for index, tensor in enumerate(values)
        ]

    def _dys(self, masks: Sequence[Tensor | None], seed: int) -> list[Tensor]:
        generator = torch.Generator(self._device).manual_seed((seed + _DY_SEED) % 2**63)
        dys = []
        for index in self._signature.differentiable:
            spec, mask = self._signature.results[index], masks[index]
            drawn_as = fp64_dtype(spec.dtype) if spec.dtype.is_complex else torch.float32
            dy = torch.randn(spec.shape, generator=generator, dtype=drawn_as, device=self._device)
            dys.append((dy if mask is None else dy.masked_fill_(~mask, 0)).to(spec.dtype))
        return dys

    def _graded_masks(self, masks: list[Tensor | None], eager: Sequence[Tensor]) -> list[Tensor | None]:
        if self.mode == "fwd":
            return masks[: len(eager)]
        gradients = eager[-len(self._signature.leaves) :]
        is_partial = any(masks[index] is not None for index in self._signature.differentiable)
        # A gradient that no specified element contributes to is not specified either.
        live = [(gradient != 0) & ~gradient.isnan() if is_partial else None for gradient in gradients]
        return [*(masks if self.mode == "fwd_bwd" else []), *live]

    def _call(self, values: list[Tensor], recorder: Recorder | None = None) -> list[Tensor]:
        """It may change `values`."""
        count, reference = len(self.calls.tensors), self.calls.reference
        # The fused attention kernels have no fp64, and would hide their steps.
        with (
            sdpa_kernel(SDPBackend.MATH),
            RecurrentLayers(recorder),
            recorder or contextlib.nullcontext(),
            torch.no_grad(),
        ):
            if self.mode == "fwd":
                return self.canonical(self._signature.results_of(returned_tensors(reference(values)), values))
            results, outputs, leaves = self._signature.forward(reference, values[:count])
            if recorder and self.mode == "bwd":
                recorder.tape.flops = 0
            gradients = torch.autograd.grad(outputs, leaves, values[count:], materialize_grads=True)
            return [*(results if self.mode == "fwd_bwd" else []), *(item.to_dense() for item in gradients)]

    def canonical(self, graded: list[Tensor]) -> list[Tensor]:
        """The outputs in canonical form, and then the changed inputs, with the statistics in one tensor."""
        count = self.returned_count
        if merged := len(self._statistics):
            graded = [*graded[:-merged], torch.cat([item.flatten() for item in graded[-merged:]])]
        if self.mode != "fwd" or self._definition.canonical is None:
            return graded
        with self.calls.guarding("`canonical`", self._definition.canonical):
            forms = self.calls.canonical(graded[:count])
        found, wanted = ([(item.dtype, item.shape) for item in side] for side in (forms, graded[:count]))
        if found != wanted:
            location = self._definition.location(self._definition.canonical)
            raise location.error("`canonical` must return tensors of the shapes and dtypes that it is given")
        return [*forms, *graded[count:]]

    def name_statistics(self, report: Report) -> None:
        """Gives an element of the merged statistics the name of its own tensor."""
        for element in (report["worst"], report["first_bad"]):
            if element and element["tensor"] == _STATISTICS:
                for spec in self._statistics:
                    element["tensor"] = spec.name
                    if element["index"][0] < math.prod(spec.shape):
                        break
                    element["index"][0] -= math.prod(spec.shape)
                if element is report["first_bad"]:
                    report.pop("failures", None)

    def sample(self, values: Sequence[Tensor], seed: int) -> list[Tensor]:
        """The graded tensors of a run in which the reference draws from another seed."""
        with self.calls.running("reference", seed):
            graded = [tensor.detach().to(self._device) for tensor in self._call(self._copies(values))]
            self._require_shapes(graded)
            return graded

    def is_random(self, run: Run, seed: int) -> bool:
        """Whether other seeds change the outputs. They do not if the reference seeds its own generator."""
        # The few draws of a small case often come out the same.
        tries = 64 if sum(map(Tensor.numel, run.eager)) < 1 << 12 else 1
        others = (self.sample(run.values, seed + 1 + number) for number in range(tries * run.tape.draws))
        return any(not all(map(same_bits, run.eager, other)) for other in others)

    def _require_shapes(self, graded: Sequence[Tensor]) -> None:
        if [(item.dtype, tuple(item.shape)) for item in graded] != [(s.dtype, s.shape) for s in self._graded]:
            raise self._not_deterministic("the shapes of its outputs change")

    def require_determinism(self, run: Run, seed: int, parts: Iterable[Part], *, is_replayable: bool) -> None:
        again = self.sample(run.values, seed + 1)
        if all(map(same_bits, run.eager, again)):
            return
        atomics = analysis.may_use_narrow_atomics(run.tape) or not is_replayable
        for part in parts:
            for name, first, second, specified in zip(
                self.names, part(run.eager), part(again), part(run.specified), strict=True
            ):
                assert first is not None and second is not None
                with self.guarding("`reference`"):
                    if not agree(first, second, specified, narrow_atomics=atomics):
                        evidence = f"two runs on the same inputs differ in `{name}`"
                        raise self._not_deterministic(f"{evidence}; random numbers must come from PyTorch")

    def _not_deterministic(self, evidence: str) -> OpError:
        location = self._definition.location(self._definition.reference)
        return location.error(f"`reference` is not deterministic: {evidence}")
