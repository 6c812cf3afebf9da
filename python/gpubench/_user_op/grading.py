"""Grades a provider's outputs against the truth, with no tolerance from the user."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpubench._user_op.elements import Output
from gpubench._user_op.formats import FP32, FP64, component
from gpubench._user_op.truth import SAMPLES, Envelope, Truth

GRADES = ("strict", "standard", "loose", "wrong")

# Intermediates in 16 bits may cost this many eps of a row's largest value, and no more.
# The sums of a backward pass cancel more.
_NARROW_CAP, _NARROW_CAP_BACKWARD = 2, 8
_TOO_FEW_FOR_A_CAP = 16
# A constant that is rounded to the dtype moves every element by up to half an eps.
_HONEST_BIAS = 0.6
# Another formula may round a value as large as an outlier, and exp makes that error a relative one.
_AMPLIFICATION = 1024
# No further sample would clear this many elements that are this far out.
_GROSS_SAMPLES, _GROSS_COUNT, _GROSS_FACTOR = 6, 32, 8
_LOOSE_FACTOR = 4
_LOOSE_ABSOLUTE = 1e-3


@dataclass(frozen=True)
class Rules:
    tolerance: tuple[float, float] | None
    is_backward: bool
    is_derived: bool
    # Large values amplify any rounding, so the size of a row is then no measure of an honest error.
    is_enlarged: bool


class _Verdict:
    """The grade of one output, and the flat indices of the elements that miss each better grade."""

    def __init__(self, truth: Truth, index: int, got: Tensor, rules: Rules) -> None:
        self._truth, self._index, self._rules = truth, index, rules
        self.target, self.got = truth.targets[index], got
        self._error = self.target.error(got)
        self._measure()
        self.misses: dict[str, Tensor] = {}
        self.grade = self._decide()
        del self._error, self._ulps

    def output(self, inputs: dict[str, Tensor]) -> Output:
        return Output(self.target.name, self.got, self.target.truth, inputs)

    def _measure(self) -> None:
        target, error = self.target, self._error
        if error.max().isinf():
            # Where the reference overflows in the case's dtype, a provider may too.
            error.masked_fill_(error.isinf() & target.repeats_reference(self.got), 0)
        self._ulps = error / target.ulp
        max_ulp, worst = self._ulps.view(-1).max(0)
        size = target.magnitude.clamp(min=target.format.smallest_normal if target.format else 1)
        figures = torch.stack([max_ulp, error.max(), torch.div(error, size, out=size).max(), worst.double()])
        self.max_ulp, self.max_abs, self.max_rel, worst_index = figures.tolist()
        self.worst = int(worst_index)

    def _decide(self) -> str:
        target, tolerance = self.target, self._rules.tolerance
        strict_ulps = 1 if target.format else 0
        if self.max_ulp <= strict_ulps and tolerance is None:
            return "strict"
        beyond_strict = self.misses["strict"] = _indices(self._ulps > strict_ulps)
        if tolerance is not None and target.format:
            beyond = _indices(self._error > target.magnitude * tolerance[0] + tolerance[1])
            beyond = self._beyond(beyond, "standard") if self._rules.is_derived else beyond
            if beyond.numel():
                self.misses = dict.fromkeys(GRADES[:3], beyond)
                return "wrong"
            return "standard" if beyond_strict.numel() else "strict"
        if not beyond_strict.numel():
            return "strict"
        suspects = _indices(self._ulps > self._standard_ulps)
        beyond = self.misses["standard"] = self._beyond(suspects, "standard")
        if not beyond.numel():
            if not self._is_biased():
                return "standard"
            self.misses["standard"] = beyond_strict
            return "loose"
        beyond = self.misses["loose"] = self._beyond(beyond, "loose")
        return "wrong" if beyond.numel() else "loose"

    @property
    def _standard_ulps(self) -> int:
        if self.target.format is None:
            return 0
        return {1: 1, 2: 2}.get(component(self.got.dtype).itemsize, 4)

    def _envelopes(self, grade: str) -> list[Envelope]:
        format = self.target.format
        is_narrow = format is not None and format.eps > FP32.eps
        if is_narrow or (grade == "loose" and format is FP32):
            return [self._truth.all_narrow, self._truth.as_written]
        return [self._truth.as_written]

    def _beyond(self, suspects: Tensor, grade: str) -> Tensor:
        """Those of `suspects` that miss the grade. Samples are drawn only while they could clear one."""
        envelopes = self._envelopes(grade)
        while suspects.numel():
            error = self._error.take(suspects)
            allowance = self._allowance(suspects, grade, envelopes)
            missing = _indices(error > allowance)
            suspects, excess = suspects[missing], (error / allowance)[missing]
            if self._can_tell_gross_errors(envelopes):
                is_gross = excess > _GROSS_FACTOR
                if is_gross.sum() >= _GROSS_COUNT:
                    return torch.cat([suspects[is_gross], suspects[~is_gross]])
            if not (error[missing].isfinite().any() and _draw(envelopes)):
                break
        return suspects

    def _can_tell_gross_errors(self, envelopes: list[Envelope]) -> bool:
        """A few samples show the size of a smooth function's errors, but not whether a decision may flip."""
        model = self._truth.model
        has_samples = all(envelope.samples >= _GROSS_SAMPLES for envelope in envelopes)
        return has_samples and model is not None and model.is_continuous

    def _allowance(self, at: Tensor, grade: str, envelopes: list[Envelope]) -> Tensor:
        target, format = self.target, self.target.format
        own_error = target.reference_error.take(at).nan_to_num_(0, 0, 0)
        spread = self._truth.as_written.widths[self._index].take(at)
        if format is None:
            return torch.maximum(spread, own_error)
        spread = torch.maximum(spread, 2 * own_error)
        if not self._truth.is_explained:
            # With no tape to say how the errors grow, the row's size must do.
            share = 2 * format.eps if format.eps > FP32.eps else 64 * format.eps
            spread = torch.maximum(spread, min(share, 2.0**-6) * target.row_largest.take(at))
        if self._rules.is_enlarged:
            amplified = _AMPLIFICATION * self._truth.working.eps * target.magnitude.take(at)
            spread = torch.maximum(spread, amplified)
        if self._truth.all_narrow in envelopes:
            narrow = self._truth.all_narrow.widths[self._index].take(at)
            if not self._rules.is_enlarged and target.truth.numel() >= _TOO_FEW_FOR_A_CAP:
                size = target.row_largest.take(at).clamp_(min=target.typical_largest)
                cap = _NARROW_CAP_BACKWARD if self._rules.is_backward else _NARROW_CAP
                narrow = torch.minimum(narrow, cap * self._truth.narrow.eps * size)
            spread = torch.maximum(spread, narrow if format.eps > FP32.eps else narrow / _LOOSE_FACTOR)
        standard = spread + self._standard_ulps * target.ulp.take(at)
        if grade == "standard":
            return standard
        relative = 1e-6 if format is FP64 else max(2e-3, 2.048 * format.eps)
        absolute = (relative * target.row_largest.take(at)).clamp_(max=_LOOSE_ABSOLUTE)
        usual = absolute + relative * target.magnitude.take(at)
        return torch.maximum(usual, standard * (1 if target.real.element_size() == 1 else _LOOSE_FACTOR))

    def _is_biased(self) -> bool:
        """Whether the errors lean one way, by more than roundings do. Each may still be small."""
        target, format = self.target, self.target.format
        if not (self._truth.checks_bias and format and format.eps > FP32.eps):
            return False
        limit = format.eps * (_HONEST_BIAS + 2 / math.sqrt(target.truth.numel()))
        excess = float(target.bias(self.got)) - limit
        if excess <= 0 or not self._truth.is_explained:
            return False
        excess -= 2 * float(target.bias(target.real))
        envelopes = self._envelopes("standard")
        while all(excess > float(envelope.biases[self._index]) for envelope in envelopes):
            if not _draw(envelopes):
                return True
        return False


def _indices(mask: Tensor) -> Tensor:
    return mask.reshape(-1).nonzero().view(-1)


def _draw(envelopes: list[Envelope]) -> bool:
    """Adds a sample to the envelope that has the fewest, unless all are complete."""
    envelope = min(envelopes, key=lambda item: item.samples)
    if envelope.samples == SAMPLES:
        return False
    envelope.draw()
    return True


def grade(
    truth: Truth, input_names: Sequence[str], got: Sequence[Tensor], needed: str, rules: Rules
) -> dict[str, Any]:
    verdicts = [_Verdict(truth, index, tensor, rules) for index, tensor in enumerate(got) if tensor.numel()]
    failing = [verdict for verdict in verdicts if GRADES.index(verdict.grade) > GRADES.index(needed)]
    worst = max(verdicts, key=lambda verdict: verdict.max_ulp, default=None)
    inputs = dict(zip(input_names, truth.values, strict=True))
    report = {
        "grade": max((verdict.grade for verdict in verdicts), key=GRADES.index, default="strict"),
        "max_ulp": worst.max_ulp if worst else 0.0,
        "max_abs": max((verdict.max_abs for verdict in verdicts), default=0.0),
        "max_rel": max((verdict.max_rel for verdict in verdicts), default=0.0),
        "worst": worst.output(inputs).element(worst.worst) if worst and worst.max_ulp else None,
        "first_bad": None,
        "bad_elements": sum(verdict.misses[needed].numel() for verdict in failing),
    }
    if failing:
        output, misses = failing[0].output(inputs), failing[0].misses[needed]
        report |= {"first_bad": output.element(int(misses[0])), "failures": output.failures(misses)}
    for target, tensor in zip(truth.targets, got, strict=True):
        target.zero_unspecified(tensor)
    return report
