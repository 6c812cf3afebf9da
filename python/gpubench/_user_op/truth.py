"""The truth for one set of inputs, and the envelopes of honest error round it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gpubench._user_op import analysis
from gpubench._user_op.formats import (
    FORMATS,
    FP32,
    FP64,
    TF32,
    Format,
    format_of,
    has_arithmetic,
    is_mask,
    numbers,
)
from gpubench._user_op.layout import same_bits
from gpubench._user_op.noise import Noise, NoiseModel
from gpubench._user_op.replay import Diverged, replay
from gpubench._user_op.tape import Tape
from gpubench._user_op.target import Target

SAMPLES = 32


class Envelope:
    """How far noisy replays have strayed from the truth. It only grows, and always by the same samples."""

    def __init__(self, truth: Truth, narrow: Format | None) -> None:
        self._model, self._values, self._targets = truth.model, truth.values, truth.targets
        self._narrow, self._checks_bias = narrow, truth.checks_bias
        self.samples = 0 if truth.model else SAMPLES
        self.widths = [target.truth.new_zeros(()).expand_as(target.truth) for target in truth.targets]
        self.biases = [target.truth.new_zeros(()) for target in truth.targets]

    def draw(self) -> None:
        assert self._model is not None
        noise = Noise(self._model, self.samples, self._narrow)
        self.samples += 1
        try:
            outputs = replay(self._model.tape, self._values, lift=True, observer=noise)
        except Diverged:
            return
        for index, (target, output) in enumerate(zip(self._targets, outputs, strict=True)):
            if target.format is None:
                deviation = target.error(output)
            else:
                deviation = (numbers(output) - target.truth).abs_().nan_to_num_(0, 0, 0)
                if self._checks_bias and target.format.eps > FP32.eps:
                    self.biases[index] = torch.maximum(self.biases[index], target.bias(numbers(output)))
            self.widths[index] = torch.maximum(deviation, self.widths[index], out=deviation)


class Truth:
    def __init__(
        self,
        tape: Tape,
        values: list[Tensor],
        real: Sequence[Tensor],
        names: Sequence[str],
        specified: Sequence[Tensor | None],
        *,
        checks_bias: bool,
    ) -> None:
        self.values, self.checks_bias = values, checks_bias
        self.model: NoiseModel | None = None
        formats = [item for tensor in values if (item := format_of(tensor.dtype))]
        formats = formats or [item for tensor in real if (item := format_of(tensor.dtype))]
        self.working = FP64 if formats and all(item is FP64 for item in formats) else FP32
        halves = [
            FORMATS[item.dtype] for item in (*values, *real) if item.dtype in (torch.bfloat16, torch.half)
        ]
        self.narrow = halves[0] if halves else TF32
        exact = list(real)
        self.explained = [False] * len(real)
        if tape.is_complete:
            try:
                exact = self._replay(tape, real, specified)
            except Diverged:
                self.explained = [False] * len(real)
        self.targets = [Target(*parts) for parts in zip(names, real, exact, specified, strict=True)]
        self.as_written = Envelope(self, None)
        self.all_narrow = Envelope(self, self.narrow)

    def _replay(self, tape: Tape, real: Sequence[Tensor], specified: Sequence[Tensor | None]) -> list[Tensor]:
        """The truth of each output that the tape accounts for, and the reference's own for the others."""
        from_inputs = analysis.downstream(tape, tape.inputs)
        from_outside = analysis.downstream(
            tape, [view for step in tape.steps for view in step.operands if view.storage.constant is not None]
        )
        repeated = replay(tape, self.values, lift=False)
        self.explained = [
            (
                view.storage in from_inputs
                or (view.storage not in from_outside and view.storage.constant is None)
            )
            and agree(again, first, mask)
            for view, again, first, mask in zip(tape.outputs, repeated, real, specified, strict=True)
        ]
        del repeated
        masks = [
            view
            for view, tensor in zip(tape.inputs, self.values, strict=True)
            if has_arithmetic(tensor.dtype) and is_mask(tensor)
        ]
        whole = analysis.WholeNumbers(masks)
        outputs = replay(tape, self.values, lift=True, observer=whole)
        if tape.steps and all(self.explained):
            self.model = NoiseModel(tape, whole.steps, self.working)
        else:
            self.explained = [not tape.steps and known for known in self.explained]
            return list(real)
        return outputs

    def is_near_overflow(self) -> bool:
        """Whether a partial sum in an output's dtype could overflow although the whole does not."""
        return any(
            target.format is not None
            and has_arithmetic(target.real.dtype)
            and not target.largest <= target.format.largest / 4
            and target.format.largest / 4 < float(target.magnitude().max()) < math.inf
            for target in self.targets
        )


def agree(first: Tensor, second: Tensor, specified: Tensor | None, *, exactly: bool = False) -> bool:
    """Whether two runs gave the same. Unless `exactly`, atomic additions may have come in another order."""
    if same_bits(first, second):
        return True
    target = Target("", first, first, specified)
    share = 0 if exactly or target.format is None else min(max(256 * target.format.eps, 1e-4), 0.25)
    return bool((target.error(second) <= target.magnitude().max() * share).all())
