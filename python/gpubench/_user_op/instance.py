"""One case of a user's op: what its providers need of it, and the judge that holds its truth."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpubench._engine.errors import OpError, OpTooLarge
from gpubench._engine.tensors import Spec, bits_of, copy_of, unexpanded
from gpubench._user_op import grading
from gpubench._user_op.calls import Calls, python_params
from gpubench._user_op.definition import Definition, Scalar
from gpubench._user_op.footprint import Footprint, footprints
from gpubench._user_op.input_sets import INPUT_SETS
from gpubench._user_op.oracle import Oracle, Rules, WholeOracle
from gpubench._user_op.pieces import LargeOracle, choose_cut, cut_into_rows
from gpubench._user_op.runs import Run, Runner
from gpubench._user_op.signature import OnTensors, Signature, find_gradients, trace_signature, unique

# A backward pass does about twice the arithmetic of its forward pass.
FLOPS_OVER_FORWARD = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}
# An output's truth, allowance and variance in fp64, and the reference's own output.
_TRUTH_BYTES_PER_ELEMENT = 32


@dataclass(frozen=True)
class Point:
    """A case as the engine asks for it."""

    rows: int
    d: int
    dtype: torch.dtype
    params: Mapping[str, Scalar]
    mode: str
    device: torch.device
    seed: int
    free_bytes: int
    tolerance: tuple[float, float] | None = None
    is_varied: bool = True  # False under `--check given`
    is_full_check: bool = False  # Its further sets refine the resolution, so it shares no truth with others.


@dataclass(frozen=True)
class Outline:
    """A case's tensors and costs, as found by running the reference. It holds none of the truth."""

    signature: Signature
    inputs: list[Spec]
    outputs: list[Spec]
    read_bytes: int
    write_bytes: int
    flops: int
    remark: str = ""  # how the truth falls short of the usual one
    random_launches: int = 0

    @property
    def graded(self) -> list[Spec]:
        return [*self.outputs, *(spec for spec in self.inputs if spec.in_place)]


class Binding:
    """Calls the op's functions with a case's arguments. Its creator sets `outline`."""

    outline: Outline

    def __init__(self, definition: Definition, point: Point) -> None:
        self.definition, self.params = definition, python_params(definition, point.params)
        axes = {"rows": point.rows, "d": point.d, "dtype": point.dtype, "device": point.device}
        self.calls = Calls(definition, self.params, axes, point.seed, point.free_bytes)

    def forward(
        self, function: OnTensors, tensors: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Runs under autograd. Gives all results, those with a dy, and the leaves with a gradient."""
        return self.outline.signature.forward(function, tensors[: len(self.calls.tensors)])


class Instance(Binding):
    def __init__(self, definition: Definition, point: Point) -> None:
        super().__init__(definition, point)
        self._point, self._mode, seed = point, point.mode, point.seed
        self._trace_signature()
        inputs, outputs = self._describe_tensors()
        graded = [*outputs, *(spec for spec in inputs if spec.in_place)]
        runner = Runner(definition, self.calls, self._signature, graded, mode=point.mode, device=point.device)
        given = runner.run(self.calls.tensors, seed)
        counts = self._count(inputs, outputs, given)
        is_random = runner.is_random(given, seed)
        cut = None if is_random else choose_cut(runner, given, point.free_bytes)
        self._runner = runner
        self._oracle: Oracle = (
            LargeOracle(runner, given, seed, cut)
            if cut
            else WholeOracle(runner, given, seed, is_random=is_random)
        )
        partial = {name for name, mask in zip(runner.names, given.specified, strict=True) if mask is not None}
        inputs, outputs = (
            [replace(spec, partly_specified=spec.name in partial) for spec in side]
            for side in (inputs, outputs)
        )
        self.outline = Outline(
            self._signature, inputs, outputs, *counts, self._oracle.remark, self._oracle.random_launches
        )
        self._chosen: str | None = "given"
        self._launches: list[list[Tensor]] = []

    def _trace_signature(self) -> None:
        calls, location = self.calls, self.definition.location(self.definition.reference)
        with calls.running("reference"):
            self._signature = trace_signature(calls.reference, calls.tensors, calls.tensor_names, location)
            # A weight that the forward pass changes is a running statistic, which has no gradient.
            frozen = [index for index in self._signature.changed if index >= calls.varying_count]
            if self._mode == "fwd":
                return
            reason = find_gradients(self._signature, calls.reference, calls.tensors, frozen)
        if reason:
            raise NotImplementedError(reason)

    def _describe_tensors(self) -> tuple[list[Spec], list[Spec]]:
        signature, calls = self._signature, self.calls
        inputs = [Spec.of(*pair) for pair in zip(calls.tensor_names, calls.tensors, strict=True)]
        if self._mode == "fwd":
            inputs = [replace(spec, in_place=index in signature.changed) for index, spec in enumerate(inputs)]
            outputs = signature.results[: len(signature.results) - len(signature.changed)]
        else:
            results = [
                replace(spec, name=f"{spec.name}_out") if spec.name in calls.tensor_names else spec
                for spec in signature.results
            ]
            gradients = [Spec.contiguous(f"d{inputs[i].name}", calls.tensors[i]) for i in signature.leaves]
            dys = [results[index] for index in signature.differentiable]
            inputs += [replace(spec, name=f"d{spec.name}" if len(dys) > 1 else "dy") for spec in dys]
            outputs = [*(results if self._mode == "fwd_bwd" else []), *gradients]
        specs = [*inputs, *outputs]
        names = unique([spec.name for spec in specs])
        specs = [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]
        return specs[: len(inputs)], specs[len(inputs) :]

    def _count(self, inputs: list[Spec], outputs: list[Spec], given: Run) -> tuple[int, int, int]:
        """The bytes read and written, and the FLOPs. `bytes` and `flops` describe the forward pass."""
        stated = self.calls.count("bytes")
        with self.calls.guarding("counting the bytes", self.definition.reference):
            touched = footprints(given.tape, given.values) if stated is None else [None] * len(inputs)
        pairs = list(zip(inputs, touched, strict=True))
        read = sum(_bytes_touched(spec, footprint, "read") for spec, footprint in pairs)
        written = _bytes(outputs)
        written += sum(_bytes_touched(*pair, "written") for pair in pairs if pair[0].in_place)
        if stated is not None:
            forward = _bytes([*inputs[: len(self.calls.tensors)], *self._signature.results])
            total = stated if self._mode == "fwd" else stated * (read + written) // max(forward, 1)
            read = total * read // max(read + written, 1)
            written = total - read
        flops = self.calls.count("flops")
        return read, written, given.tape.flops if flops is None else flops * FLOPS_OVER_FORWARD[self._mode]

    def keep_truths(self, room: int) -> int | None:
        """Keeps each set's truth from now on, as far as `room` bytes go. Returns about how many it may take.

        None means that the case is too large to be kept at all.
        """
        graded = sum(math.prod(spec.shape) for spec in self.outline.graded)
        each = max(2 * _bytes(self.outline.inputs) + _TRUTH_BYTES_PER_ELEMENT * graded, 1)
        if not isinstance(self._oracle, WholeOracle) or each > room:
            return None
        self._oracle.most_kept = min(room // each - 1, len(INPUT_SETS))
        return each * (self._oracle.most_kept + 1)

    def seek_only_verdicts(self) -> None:
        """The resolution will then say whether the case is conclusive, but may not be the finest."""
        self._oracle.refines_resolution = not isinstance(self._oracle, WholeOracle)

    @property
    def values(self) -> list[Tensor]:
        return self._oracle.values

    def choose(self, input_set: str) -> bool:
        """Makes `values` and the truth those of the set, if it applies. If not, another must be chosen."""
        if input_set != self._chosen:
            self._chosen = None
            self._chosen = input_set if self._oracle.choose(input_set) else None
        return self._chosen is not None

    def observe(self, got: Sequence[Tensor], launch: int) -> None:
        """Keeps one of the launches that `grade` takes together, if the reference is random."""
        del self._launches[launch:]
        self._launches.append([copy_of(tensor) for tensor in self._canonical(got)])

    def grade(self, got: Sequence[Tensor], needed: str) -> grading.Report:
        """Grades the outputs, followed by the in-place inputs. Then it zeroes their unspecified elements."""
        graded = [(spec.dtype, spec.shape) for spec in self.outline.graded]
        if [(tensor.dtype, tensor.shape) for tensor in got] != graded:
            raise ValueError(f"the graded tensors must be {graded}")
        launches, self._launches = self._launches, []
        if len(launches) + 1 != self.outline.random_launches:
            launches = []  # A provider that failed on the way has left them.
        # A model's weights say little about one element of its output.
        shown = self.outline.inputs[: self.calls.varying_count if self.definition.weight_count else None]
        rules = Rules(needed, self._point.tolerance, [spec.name for spec in shown])
        with self.calls.guarding("grading", self.definition.reference), torch.no_grad():
            report = self._oracle.grade([*launches, self._canonical(got)], rules)
            for tensor, mask in zip(got, self._oracle.specified, strict=False):
                if mask is not None:
                    bits_of(tensor).masked_fill_(~(mask[..., None] if tensor.is_complex() else mask), 0)
        self._runner.name_statistics(report)
        return report

    def _canonical(self, got: Sequence[Tensor]) -> list[Tensor]:
        if self.definition.canonical is None:
            return self._runner.canonical(list(got))
        try:
            return self._runner.canonical([copy_of(tensor) for tensor in got])
        except OpTooLarge:
            raise
        except OpError:  # It took the reference's outputs, so the provider's are to blame.
            return list(got)

    def resolution(self) -> tuple[float, str]:
        return self._oracle.resolution()

    def row_axes(self) -> dict[str, list[int | None]]:
        """The dimension of each input and output that counts independent rows, if there is one."""
        if self.outline.random_launches or not self.choose("given"):
            return {}
        given = self._runner.run(self.calls.tensors, self._point.seed)
        cut = cut_into_rows(self._runner, given, self._point.rows)
        if cut is None:
            return {}
        inputs = [cut.dim if index in cut.inputs else None for index in range(len(self.outline.inputs))]
        return {"inputs": inputs, "outputs": [cut.dim] * len(self.outline.outputs)}


def _bytes(specs: Sequence[Spec]) -> int:
    return sum(spec.distinct_bytes for spec in specs)


def _bytes_touched(spec: Spec, footprint: Footprint | None, how: str) -> int:
    if footprint is None:
        return spec.distinct_bytes
    count = int(unexpanded(getattr(footprint, how)).count_nonzero())
    return min(count * spec.dtype.itemsize, spec.distinct_bytes)
