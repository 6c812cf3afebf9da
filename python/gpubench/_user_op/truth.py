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
                if self._model.tape.outputs[index].storage in self._model.choices:
                    deviation.masked_fill_(deviation > 0, math.inf)
            else:
                deviation = numbers(output).sub_(target.truth).abs_().nan_to_num_(0, 0, 0)
                if self._checks_bias and target.format.eps > FP32.eps:
                    self.biases[index] = torch.maximum(self.biases[index], target.bias(output))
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
        exact = self._replay(tape, real, specified)
        self.is_explained = exact is not None
        self.targets = [Target(*parts) for parts in zip(names, real, exact or real, specified, strict=True)]
        self.as_written = Envelope(self, None)
        self.all_narrow = Envelope(self, self.narrow)

    def _replay(
        self, tape: Tape, real: Sequence[Tensor], specified: Sequence[Tensor | None]
    ) -> list[Tensor] | None:
        """The outputs in fp64, unless the reference did some of its work where the tape could not see."""
        if not tape.is_complete or analysis.has_output_from_outside(tape):
            return None
        if any(view.storage.device != item.device for view, item in zip(tape.outputs, real, strict=True)):
            return None
        pairs = zip(tape.inputs, self.values, strict=True)
        whole = analysis.WholeNumbers(
            view for view, item in pairs if has_arithmetic(item.dtype) and is_mask(item)
        )
        atomics = analysis.may_use_narrow_atomics(tape)
        try:
            repeated = zip(real, replay(tape, self.values, lift=False), specified, strict=True)
            if not all(agree(*parts, narrow_atomics=atomics) for parts in repeated):
                return None
            outputs = replay(tape, self.values, lift=True, observer=whole)
        except Diverged:
            return None
        if tape.steps:
            self.model = NoiseModel(tape, whole.steps, self.working)
        return outputs

    def release(self) -> None:
        """Frees what is cheap to compute again, while another set is in use."""
        for target in self.targets:
            target.release()
        if self.model:
            vars(self.model).pop("pool", None)

    def is_near_overflow(self) -> bool:
        """Whether a partial sum in an output's dtype could overflow although the whole does not."""
        return any(
            target.format is not None
            and has_arithmetic(target.real.dtype)
            and not target.largest <= target.format.largest / 4
            and target.format.largest / 4 < float(target.magnitude.max()) < math.inf
            for target in self.targets
        )


def agree(first: Tensor, second: Tensor, specified: Tensor | None, *, narrow_atomics: bool) -> bool:
    """Whether two runs gave the same, but for the order of their additions."""
    format = format_of(first.dtype)
    share = min(max(256 * format.eps, 1e-4), 0.25) if format and narrow_atomics else 1e-4
    return is_close(first, second, specified, share)


def is_close(first: Tensor, second: Tensor, specified: Tensor | None, share: float) -> bool:
    """Whether they differ by no more than roundings, and `share` of a row's largest value."""
    if same_bits(first, second):
        return True
    target = Target("", first, first, specified)
    error = target.error(second)
    if target.format is None:
        return not error.any()
    return bool(
        (error <= 2 * target.ulp + share * target.row_largest.clamp(min=target.typical_largest)).all()
    )
