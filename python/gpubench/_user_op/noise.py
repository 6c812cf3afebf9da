"""Noise that stands for the roundings of an honest implementation, in a replay of the reference.

Every size here is a standard deviation. docs/accuracy.md lists them.
"""

from __future__ import annotations

import functools
import math
import random

import torch
from torch import Tensor

from gpubench._user_op import analysis, operators
from gpubench._user_op.formats import (
    FORMATS,
    FP32,
    NEGLIGIBLE,
    TF32,
    Format,
    component,
    components,
    format_of,
)
from gpubench._user_op.operators import Kind
from gpubench._user_op.tape import Step, Tape, View

# Replays have this much more noise than a kernel, so that they show the decisions that a kernel rarely flips.
AMPLIFICATION = 4
# One rounding, in eps of the format. A step in the working precision gets a whole eps, for fast intrinsics.
ROUNDING = 1 / math.sqrt(12)
# No kernel accumulates more terms than this in sequence.
_LONGEST_CHAIN = 1 << 16
# Tensor cores truncate, so a product comes out small: by eps for each 40 terms, and by half a TF32 eps.
_BIAS_OF_A_TERM, _BIAS_OF_TF32 = 1 / 40, TF32.eps / 2
_POOL_SLACK = 1 << 16
_LARGEST_SCORE_ERROR = 8  # Its exponential must stay finite.


class NoiseModel:
    """What all noisy replays of one tape share. `narrow` is the inputs' 16-bit format, or else TF32."""

    def __init__(self, tape: Tape, exact: set[Step], working: Format, narrow: Format) -> None:
        self.tape, self.exact, self.working, self.narrow = tape, exact, working, narrow
        self._terms: dict[Step, float] = {}

    @functools.cached_property
    def final(self) -> set[Step]:
        return analysis.final_steps(self.tape)

    @functools.cached_property
    def narrowed(self) -> set[Step]:
        # Kernels take the exponent of a scale from its bits.
        return {step for step in analysis.steps_on_data(self.tape) if step.name != "log2"}

    @functools.cached_property
    def recomputed(self) -> set[Step]:
        return set(analysis.recomputed_softmaxes(self.tape))

    @functools.cached_property
    def pool(self) -> Tensor:
        """Normal deviates. A slice at a random place is far cheaper than new ones."""
        views = [view for step in self.tape.steps for view in (*step.operands, *step.results)]
        size = max(view.shape.numel() * (1 + view.dtype.is_complex) for view in views)
        device = self.tape.outputs[0].storage.device
        generator = torch.Generator(device).manual_seed(0)
        # On the CPU, PyTorch would convert each slice to fp64 before it used it.
        dtype = torch.float64 if device.type == "cpu" else torch.float32
        pool = torch.randn(size + _POOL_SLACK, generator=generator, dtype=torch.float32, device=device)
        return pool.to(dtype)

    def terms(self, step: Step, operands: list[Tensor]) -> float:
        """How many terms reach one element of the step's result."""
        if step not in self._terms:
            self._terms[step] = min(_count_terms(step, operands), _LONGEST_CHAIN)
        return self._terms[step]

    def growth(self, step: Step, operands: list[Tensor]) -> float:
        """The step's error in eps, if it accumulates its terms in sequence."""
        return max(1.0, math.sqrt(self.terms(step, operands)) / 4)


@functools.cache
def _one(device: torch.device) -> Tensor:
    """A 1 with one dimension, since a 0-dimensional tensor would not promote a sum to fp64."""
    return torch.ones(1, dtype=torch.float64, device=device)


def _count_terms(step: Step, operands: list[Tensor]) -> float:
    if step.kind is Kind.SCATTER:
        counts = analysis.terms_scattered(step, operands)
        return float(counts.abs().max()) if counts.numel() else 1
    floats = [view.shape for view in step.operands if view.is_float]
    if step.kind not in (Kind.SUM, Kind.FOREIGN) or not floats:
        return 1
    fewest = min((view.shape.numel() for view in step.results if view.shape.numel()), default=1)
    reduced = max(step.flops / 2, *(shape.numel() for shape in floats)) / fewest
    return reduced if reduced > 1 else max((size for shape in floats for size in shape), default=1)


class Noise:
    """The noise of one replay. If it `is_narrow`, every intermediate rounds to the narrow format."""

    def __init__(self, model: NoiseModel, sample: int, *, is_narrow: bool) -> None:
        self._model, self._is_narrow = model, is_narrow
        self._random = random.Random(sample)
        self._saturates = sample % 2 == 0

    def operand(self, step: Step, view: View, tensor: Tensor) -> Tensor:
        model = self._model
        if not view.is_float or step.kind is Kind.EXACT or step in model.exact:
            return tensor
        if step.kind is Kind.CAST:
            return self._before_cast(step, tensor)
        if step.name in ("mul", "div") and not tensor.is_complex():
            return tensor  # A relative error in a factor is one in the product, which gets its own.
        sigma = model.working.eps * (model.growth(step, []) if step.kind is Kind.SUM else 1)
        rounding = 0.0
        if step.kind is Kind.RANKING:
            sigma = 2.0**-40  # This is just enough to break ties.
        elif step.name in operators.HIDES_STEPS or (
            step.kind is Kind.SUM and step.name not in operators.PLAIN_SUMS
        ):
            rounding = max(self._narrow_rounding(step), ROUNDING * TF32.eps * step.may_use_tf32)
        # The copy keeps the strides, because some operators insist on a layout.
        noisy, parts = torch.empty_like(tensor), components(tensor)
        torch.mul(parts, self._factors(parts, sigma, rounding), out=components(noisy))
        if step.kind is Kind.RANKING:
            self._add(noisy, NEGLIGIBLE)  # Values that underflow tie too.
        if step.flops and not self._is_narrow and model.narrow is not TF32:
            # Tensor cores take 16-bit operands, so a kernel rounds those that have more bits.
            unrounded = parts * (parts != parts.to(model.narrow.dtype))
            self._add(components(noisy), ROUNDING * model.narrow.eps, unrounded)
        return noisy

    def results(self, step: Step, operands: list[Tensor], results: list[Tensor]) -> None:
        if step.kind in (Kind.EXACT, Kind.RANKING) or step in self._model.exact:
            return
        cancellation = operators.cancellation(step.name, step.arguments, operands, results)
        for view, tensor in zip(step.results, results, strict=True):
            if view.is_float and tensor.numel():
                self._round(step, view, components(tensor), operands, cancellation)

    def _before_cast(self, step: Step, tensor: Tensor) -> Tensor:
        """A cast to an integer that overflows is undefined, so it may saturate as well as wrap."""
        dtype = step.results[0].dtype
        if self._saturates and dtype in (torch.int8, torch.uint8, torch.int16, torch.int32):
            return tensor.real.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return tensor

    def _narrow_rounding(self, step: Step) -> float:
        return ROUNDING * self._model.narrow.eps if self._is_narrow and step in self._model.narrowed else 0.0

    def _round(
        self, step: Step, view: View, tensor: Tensor, operands: list[Tensor], cancellation: Tensor | None
    ) -> None:
        model, recorded = self._model, FORMATS[component(view.dtype)]
        if step.kind is Kind.CAST:
            source = format_of(step.operands[-1].dtype)
            if source and source.eps >= recorded.eps and source.subnormal >= recorded.subnormal:
                return
        growth, narrow = model.growth(step, operands), self._narrow_rounding(step)
        own = model.working.eps * growth * (2 if step.name in ("mul", "div") else 1)
        is_code, is_opaque = view.dtype.itemsize == 1, step.kind in (Kind.SCATTER, Kind.FOREIGN)
        formats = [model.narrow] * bool(narrow) + [recorded] * (not is_code)
        if step in model.final and not is_opaque:
            formats = []  # The last rounding is what the ULPs of a grade are for.
        tensor.mul_(self._factors(tensor, own, ROUNDING * max((item.eps for item in formats), default=0)))
        if (subnormal := max((item.subnormal for item in formats), default=0)) > FP32.smallest_normal:
            size = tensor.abs()
            self._add(size, ROUNDING * subnormal)
            tensor.sign_().mul_(size.clamp_(min=0))
        if step.flops or step.may_use_tf32:
            uses_tf32 = bool(step.may_use_tf32 or (narrow and model.narrow is TF32))
            bias = model.terms(step, operands) * _BIAS_OF_A_TERM * model.working.eps
            bias += _BIAS_OF_TF32 * uses_tf32
            tensor.mul_(1 - AMPLIFICATION * bias)
        if cancellation is not None:
            # A row's normaliser is one number, so all of the row shares its error.
            self._add(tensor, 1, tensor * (own * cancellation).clamp_(min=narrow, max=2.0**-6), by_rows=True)
        if narrow and step in model.recomputed:
            # The backward pass rounds the scores anew, and the normaliser does not share that error.
            errors = operands[0].nan_to_num(0, 0, 0).mul_(self._deviates(tensor)).mul_(AMPLIFICATION * narrow)
            tensor.mul_(errors.clamp_(-_LARGEST_SCORE_ERROR, _LARGEST_SCORE_ERROR).exp_())
        if is_opaque:
            # These add terms in their own dtype, or in a way that is not known.
            size = tensor.abs().nan_to_num_(0, 0, 0)
            typical = size.mean(-1, keepdim=True)
            if step.kind is Kind.FOREIGN:
                self._add(tensor, max(own, ROUNDING * min(recorded.eps, TF32.eps)), typical)
            else:
                self._add(tensor, max(own, recorded.eps * growth, narrow), torch.maximum(size, typical))
        if (hidden := operators.size_of_hidden_terms(step.name, step.arguments, operands)) is not None:
            is_sum = step.name == "_softmax_backward_data"
            rounded = ROUNDING * model.narrow.eps * (is_sum and (self._is_narrow or model.narrow is not TF32))
            self._add(tensor, max(2 * own, rounded), hidden, by_rows=is_sum)
        if is_code and step not in model.final:
            # Every implementation quantises alike, so this error is no matter of chance.
            codes = tensor.clamp(-recorded.largest, recorded.largest).to(view.dtype).double()
            tensor.lerp_(codes, math.sqrt(AMPLIFICATION))

    def _factors(self, like: Tensor, sigma: float, rounding: float) -> Tensor:
        # A scalar's rounding error is at most half an eps, and the threshold would allow three times that.
        sigma = max(sigma, rounding / 3 if like.numel() == 1 else rounding)
        factors = torch.add(_one(like.device), self._deviates(like), alpha=AMPLIFICATION * sigma)
        return factors.view(like.shape)

    def _add(
        self, tensor: Tensor, sigma: float, size: Tensor | None = None, *, by_rows: bool = False
    ) -> None:
        deviates = self._deviates(tensor[..., :1] if by_rows and tensor.dim() else tensor)
        if size is None:
            tensor.add_(deviates, alpha=AMPLIFICATION * sigma)
        else:
            tensor.addcmul_(size.nan_to_num(0, 0, 0), deviates, value=AMPLIFICATION * sigma)

    def _deviates(self, like: Tensor) -> Tensor:
        start = self._random.randrange(_POOL_SLACK)
        return self._model.pool[start : start + like.numel()].view(like.shape).to(like.device)
