"""Cuts a large case into pieces, each of which has a truth that fits in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpubench._user_op.errors import OpError, OpTooLarge
from gpubench._user_op.formats import format_of
from gpubench._user_op.runs import Run, Runner
from gpubench._user_op.tape import Tape
from gpubench._user_op.truth import Truth, is_close

# Elements of inputs, outputs and the largest intermediate together.
LARGE_CASE = 1 << 28
LARGEST_PIECE = 1 << 26
_SMALLEST_PIECE = 1 << 16
# What a truth and its grading take at their peak, in bytes for each element. A replay holds only a few
# tensors in fp64 at a time, so of those the largest counts.
_FOR_AN_INPUT, _FOR_AN_OUTPUT, _FOR_THE_LARGEST = 16, 128, 36
# A piece may be run by another algorithm than the whole, and only one of them may use TF32.
_ALIKE_IN_OWN_DTYPE, _ALIKE_IN_FP64 = 2.0**-7, 2.0**-36


@dataclass(frozen=True)
class Cut:
    dim: int
    size: int
    step: int
    inputs: frozenset[int]  # those that are cut; every piece shares the others
    is_separable: bool  # the reference gives a piece of the outputs from that piece of the inputs

    @property
    def starts(self) -> range:
        return range(0, self.size, self.step)

    def spans(self, tensor: Tensor) -> bool:
        return tensor.dim() > self.dim and tensor.shape[self.dim] == self.size

    def narrow(self, tensor: Tensor, start: int) -> Tensor:
        return tensor.narrow(self.dim, start, min(self.step, self.size - start))

    def of_inputs(self, values: Sequence[Tensor], start: int) -> list[Tensor]:
        """A replay needs each in a storage of its own."""
        return [
            self.narrow(tensor, start).clone(memory_format=torch.contiguous_format)
            if index in self.inputs
            else tensor
            for index, tensor in enumerate(values)
        ]

    def of_outputs(self, tensors: Sequence[Any], start: int) -> list[Any]:
        """Views of graded tensors or of their masks. One that is not cut belongs to the first piece."""

        def piece(tensor: Tensor) -> Tensor:
            if self.spans(tensor):
                return self.narrow(tensor, start)
            return tensor.new_empty(0) if start else tensor

        return [None if tensor is None else piece(tensor) for tensor in tensors]


def truth_of_piece(
    runner: Runner, run: Run, cut: Cut, start: int, *, is_varied: bool = False, is_trusted: bool = False
) -> Truth:
    """In fp64 if the piece can be run alone. Otherwise the truth is the reference's own output."""
    real, specified = cut.of_outputs(run.real, start), cut.of_outputs(run.specified, start)
    values = cut.of_inputs(run.values, start)
    if cut.is_separable and (alone := _alone(runner, values, real, specified)):
        truth = Truth(
            alone[1], values, alone[0], runner.names, specified, is_varied=is_varied, is_trusted=is_trusted
        )
        if truth.is_explained:
            # The reference's own error is that of the whole run, which the provider `torch` repeats.
            for target, tensor in zip(truth.targets, real, strict=True):
                target.real = tensor
            return truth
    unusable = Tape(steps=run.tape.steps, is_complete=False)
    return Truth(unusable, values, real, runner.names, specified, is_varied=is_varied)


def _alone(
    runner: Runner, values: Sequence[Tensor], real: Sequence[Tensor], specified: Sequence[Tensor | None]
) -> tuple[list[Tensor], Tape] | None:
    """The reference on a piece of the inputs, if that gives the same piece of the outputs."""
    try:
        alone, tape = runner.record(values)
    except OpTooLarge:
        raise
    except OpError:
        return None
    if [(item.dtype, item.shape) for item in alone] != [(item.dtype, item.shape) for item in real]:
        return None
    # Rounding may flip a whole number or an 8-bit code.
    pairs = [pair for pair in zip(real, alone, specified, strict=True) if format_of(pair[0].dtype)]
    is_alike = all(is_close(*pair, _ALIKE_IN_OWN_DTYPE) for pair in pairs)
    return (alone, tape) if is_alike else None


def _is_separable(runner: Runner, run: Run, cut: Cut) -> bool:
    """Whether two thin pieces have the same truth apart as together. In fp64 the slightest coupling shows."""
    thin = replace(cut, step=min(cut.step, 2, cut.size // 2))
    together = truth_of_piece(runner, run, replace(cut, step=2 * thin.step), 0)
    for start in (0, thin.step) if together.is_explained else ():
        apart = truth_of_piece(runner, run, thin, start)
        if not apart.is_explained:
            return False
        for part, whole in zip(apart.targets, together.targets, strict=True):
            expected = whole.truth.narrow(cut.dim, start, thin.step)
            if not is_close(
                expected, part.truth, None if part.unspecified is None else ~part.unspecified, _ALIKE_IN_FP64
            ):
                return False
    return together.is_explained


def _elements(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def _candidates(run: Run, intermediate: int, piece: int) -> Iterator[Cut]:
    """Along the largest tensor's first dimension: all inputs of that length, and then each by itself."""
    by_size = sorted(run.real, key=Tensor.numel)[-1:] + sorted(run.values, key=Tensor.numel)[-1:]
    largest = by_size[0] if by_size[0].numel() > piece else max(by_size, key=Tensor.numel)
    for dim in [dim for dim, size in enumerate(largest.shape) if size > 1][:1]:
        whole = Cut(dim, largest.shape[dim], 1, frozenset(), is_separable=True)
        spanning = [index for index, tensor in enumerate(run.values) if whole.spans(tensor)]
        # A vector that is as long as the others' first dimension may well be a weight for their last.
        matrices = [index for index in spanning if run.values[index].dim() > 1]
        choices = [spanning, matrices, *([index] for index in spanning[:3])]
        for inputs in dict.fromkeys(map(frozenset, choices)):
            elements = _elements([*(run.values[index] for index in inputs), *run.real]) + intermediate
            yield replace(whole, step=max(piece * whole.size // elements, 1), inputs=inputs)


def _largest(tensors: Iterable[Tensor], run: Run) -> int:
    sizes = [view.storage.size for step in run.tape.steps for view in step.results]
    return max([*sizes, *map(Tensor.numel, tensors)], default=0)


def _is_cut_of_all(cut: Cut, run: Run) -> bool:
    return bool(cut.inputs) and all(map(cut.spans, run.real))


def choose_cut(runner: Runner, run: Run, free_bytes: int) -> Cut | None:
    """None for a case that is graded whole."""
    intermediate, outputs = _largest((), run), _elements(run.real)
    needed = (
        _FOR_AN_INPUT * _elements(run.values)
        + _FOR_AN_OUTPUT * outputs
        + _FOR_THE_LARGEST * _largest(run.values, run)
    )
    # Cutting does not make a model's weights smaller.
    data = _elements(run.values) - _elements(runner.calls.tensors[runner.calls.varying_count :])
    if needed <= free_bytes and data + outputs + intermediate <= LARGE_CASE:
        return None
    piece = min(max(1 << (free_bytes >> 11).bit_length(), _SMALLEST_PIECE), LARGEST_PIECE)
    cuts = list(_candidates(run, intermediate, piece))
    for cut in cuts:
        shared = _elements([tensor for index, tensor in enumerate(run.values) if index not in cut.inputs])
        if _is_cut_of_all(cut, run) and (_FOR_AN_INPUT + _FOR_THE_LARGEST) * shared <= free_bytes:
            with runner.guarding("the truth in fp64"):
                if _is_separable(runner, run, cut):
                    return cut
    return replace(cuts[0], is_separable=False) if cuts and needed > free_bytes else None


def cut_into_rows(runner: Runner, run: Run, rows: int) -> Cut | None:
    """A cut along the batch, if each row of the outputs needs only that row of the inputs."""
    for cut in _candidates(run, 0, LARGEST_PIECE):
        if _is_cut_of_all(cut, run) and (cut.dim == 0 or cut.size == rows):
            with runner.guarding("the truth in fp64"):
                if _is_separable(runner, run, replace(cut, step=2)):
                    return cut
    return None
