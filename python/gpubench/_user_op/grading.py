"""Grades a provider's outputs against the truth, with no tolerance from the user."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.tensors import bits_of, same_bits
from gpubench._user_op import analysis, discrete
from gpubench._user_op.formats import FP32, FP64, TF32, to_fp64
from gpubench._user_op.spread import MOST_REPLAYS
from gpubench._user_op.target import Target
from gpubench._user_op.truth import Truth

GRADES = ("strict", "standard", "loose", "wrong")
FIGURES = ("max_ulp", "max_abs", "max_rel", "relative_error")
Report = dict[str, Any]  # an `Accuracy` of src/core/accuracy.h

_HOPELESS_COUNT, _HOPELESS_FACTOR = 32, 4
# One element in this many may exceed its limit, since the estimate of its spread is poor beside a kink.
_ELEMENTS_PER_EXCEPTION = 100_000
_ELEMENTS_PER_OUTLIER = 1000  # of an ill-conditioned output
# These are enough for the resolution, or for a grade that does not decide whether a row passes.
_FEW_REPLAYS = 4
_LOOSE_FACTOR = 4
_LOOSE_ABSOLUTE = 1e-3
_TF32_HINT = (
    "its errors are no larger than TF32's, which the reference's matrix products do not use; "
    'tl.dot does, unless it is given input_precision="ieee"'
)


@dataclass
class Miss:
    """Why an output does not earn a grade."""

    elements: Tensor | None = None  # a mask of those that are too far off
    remark: str = ""  # on the errors as a whole


@dataclass
class Verdict:
    """The grade of one output."""

    target: Target
    got: Tensor
    error: Tensor
    grade: str = "strict"
    misses: dict[str, Miss] = field(default_factory=dict)

    def __post_init__(self) -> None:
        target, error = self.target, self.error
        if error.max().isinf():
            # Where the reference overflows in the case's dtype, a provider may too.
            error.masked_fill_(error.isinf() & target.repeats_reference(self.got), 0)
        max_ulp, worst = (error / target.ulp).view(-1).max(0)
        size = target.magnitude.clamp(min=target.format.smallest_normal if target.format else 1)
        norm = torch.linalg.vector_norm
        relative = (norm(error) / norm(target.magnitude)).nan_to_num(0, math.inf)
        figures = [max_ulp, error.max(), torch.div(error, size, out=size).max(), relative, worst.double()]
        self.max_ulp, self.max_abs, self.max_rel, self.relative_error, index = torch.stack(figures).tolist()
        self.worst = int(index)


def _verdict(
    truth: Truth, index: int, got: Tensor, needed: str, tolerance: tuple[float, float] | None
) -> Verdict:
    target = truth.targets[index]
    error = target.error(got)
    if target.format and index in truth.sources:
        discrete.allow_scale_floors(
            error, got, target, [truth.targets[at] for at in truth.codes], truth.is_varied
        )
    verdict = Verdict(target, got, error)
    # A code is right only if it is the nearest, but for the error of fp32.
    strict_ulps = 0 if not target.format else 1 if got.element_size() > 1 else 0.5001
    if tolerance is not None and target.format:
        beyond = error > target.magnitude * tolerance[0] + tolerance[1]
        if truth.is_varied and beyond.any():
            unexplained = _miss(truth, index, verdict, "standard", MOST_REPLAYS).elements
            beyond &= False if unexplained is None else unexplained
        if beyond.any():
            verdict.grade, verdict.misses = "wrong", dict.fromkeys(GRADES[:3], Miss(beyond))
            return verdict
    if verdict.max_ulp <= strict_ulps:
        return verdict
    verdict.grade = "standard"
    if needed == "strict":
        verdict.misses["strict"] = Miss(error > strict_ulps * target.ulp)
    if (tolerance is not None and target.format) or same_bits(got, target.eager):
        return verdict
    for grade, next_grade in (("standard", "loose"), ("loose", "wrong")):
        most_replays = MOST_REPLAYS if grade in ("standard", needed) else _FEW_REPLAYS
        miss = _miss(truth, index, verdict, grade, most_replays)
        if miss.elements is None and not miss.remark:
            break
        verdict.grade, verdict.misses[grade] = next_grade, miss
    if verdict.grade == "loose" and _looks_like_tf32(truth, verdict):
        verdict.misses["standard"].remark = _TF32_HINT
    return verdict


def _miss(truth: Truth, index: int, verdict: Verdict, grade: str, most_replays: int) -> Miss:
    """Why the output misses the grade, if it does. Replays are added only while they could make it pass."""
    target, error = verdict.target, verdict.error
    is_narrow = truth.may_be_narrow(index)
    replays = truth.replays(is_narrow=is_narrow or (grade == "loose" and target.format is FP32))
    spread, is_infinite = replays.spreads[index], math.isinf(verdict.max_abs)
    may_have_outliers = truth.is_ill_conditioned(index) and not is_infinite
    spared = error.numel() // _ELEMENTS_PER_OUTLIER if may_have_outliers else 0
    exceptions = error.numel() // (1 if truth.is_chaotic else _ELEMENTS_PER_EXCEPTION)
    while True:
        allowance = spread.allowance()
        if grade == "loose":
            allowance = _loosened(allowance, target, is_narrow=is_narrow)
        beyond = error > allowance
        if not target.format and index not in truth.sources and allowance.any():
            beyond = _misplaced(truth, index, verdict.got, allowance, beyond)
        count = int(beyond.count_nonzero())
        if target.format and 0 < count <= exceptions:
            count = int((error > 2 * allowance.amax(target.row_dims, keepdim=True)).count_nonzero())
        miss, is_hopeless = Miss(beyond if count > spared else None), is_infinite
        if miss.elements is not None:
            is_hopeless |= replays.count >= _FEW_REPLAYS and _is_hopeless(error / allowance, spread.has_jumps)
        elif grade == "standard" and (target.format or target.is_code) and not truth.is_chaotic:
            ratio, remark = spread.aggregate_error(target.deviation(verdict.got).mul_((error > 0) & ~beyond))
            miss.remark = remark if ratio > 1 else ""
            is_hopeless = replays.count >= _FEW_REPLAYS and ratio > _HOPELESS_FACTOR
        del allowance, beyond
        if (miss.elements is None and not miss.remark) or is_hopeless:
            return miss
        if replays.count >= most_replays or not replays.draw():
            return miss


def _is_hopeless(ratio: Tensor, has_jumps: bool) -> bool:
    """Whether the errors are so many times their allowance that no further replay would make them pass."""
    # A decision that flips can move a whole row. Beside a kink, a few replays may all stay on its flat side.
    fraction = 1 / 4 if has_jumps else 1 / 1000
    return int((ratio > _HOPELESS_FACTOR).count_nonzero()) >= max(_HOPELESS_COUNT, fraction * ratio.numel())


def _loosened(allowance: Tensor, target: Target, *, is_narrow: bool) -> Tensor:
    if target.is_code:
        return torch.maximum(allowance, target.ulp)
    if target.format is None:
        return allowance
    relative = 1e-6 if target.format is FP64 else max(2e-3, 2.048 * target.format.eps)
    absolute = (relative * target.row_largest).clamp_(max=_LOOSE_ABSOLUTE)
    usual = torch.add(absolute, target.magnitude, alpha=relative)
    return torch.maximum(usual, allowance * (_LOOSE_FACTOR if is_narrow else 1), out=usual)


def _misplaced(truth: Truth, index: int, got: Tensor, allowance: Tensor, beyond: Tensor) -> Tensor:
    """The wrong elements of ids that come from a ranking. Ids that tie may be far apart as numbers."""
    if truth.tape.outputs[index].storage not in analysis.positions_found(truth.tape) or not got.dim():
        return beyond
    expected = truth.targets[index].truth
    lowest, highest = expected.aminmax()
    # A few ids need not reach the ends of their range.
    margin = 16 * (highest - lowest) // expected.numel()
    is_plausible = (got >= (lowest - margin).clamp(min=lowest.clamp(max=0))) & (got <= highest + margin)
    is_plausible |= (got - expected).abs() == allowance  # A replay gave it.

    def repeats(ids: Tensor) -> Tensor:
        ids = ids.sort()[0]
        return ((ids.diff() == 0) & (ids[..., 1:] >= 0)).any(-1, keepdim=True)

    if not repeats(expected).any():
        is_plausible &= ~repeats(got)
    return torch.where(allowance > 0, ~is_plausible & (got != expected), beyond)


def _looks_like_tf32(truth: Truth, verdict: Verdict) -> bool:
    has_products = any(step.flops and not step.may_use_tf32 for step in truth.tape.steps)
    is_fp32 = truth.narrow is TF32 and verdict.target.format is FP32
    return has_products and is_fp32 and verdict.relative_error > 1e-5


def verdicts(
    truth: Truth,
    got: Sequence[Tensor],
    needed: str,
    tolerance: tuple[float, float] | None,
    indices: Sequence[int],
) -> list[Verdict]:
    """Positions and scales come first. What depends on them is graded by those that the provider stored."""
    indices = [index for index in indices if got[index].numel()]
    found = {
        index: _verdict(truth, index, got[index], needed, tolerance)
        for index in indices
        if index in truth.sources
    }
    if any(verdict.grade == "wrong" for verdict in found.values()):
        return list(found.values())
    dependents = {at for source in truth.sources.values() for at in source.dependents}
    for index in (index for index in indices if index not in found):
        own = truth.conditioned_on(got) if index in dependents else truth
        found[index] = _verdict(own, index, got[index], needed, tolerance)
    return [found[index] for index in indices]


def report(found: Sequence[Verdict], inputs: dict[str, Tensor], needed: str) -> Report:
    failing = [verdict for verdict in found if GRADES.index(verdict.grade) > GRADES.index(needed)]
    worst = max(found, key=lambda verdict: verdict.max_ulp, default=None)
    misses = [verdict.misses[needed] for verdict in failing]

    def output(verdict: Verdict) -> Output:
        return Output(verdict.target.name, verdict.got, verdict.target.truth, inputs)

    result: Report = {
        "grade": max((verdict.grade for verdict in found), key=GRADES.index, default="strict"),
        **{name: max((getattr(verdict, name) for verdict in found), default=0.0) for name in FIGURES},
        "worst": output(worst).element(worst.worst) if worst and worst.max_ulp else None,
        "first_bad": None,
        "bad_elements": sum(int(m.elements.count_nonzero()) for m in misses if m.elements is not None),
        "remark": misses[0].remark if misses else "",
    }
    if misses and misses[0].elements is not None:
        flat, first = misses[0].elements.reshape(-1).nonzero().view(-1), output(failing[0])
        result |= {"first_bad": first.element(int(flat[0])), "failures": first.failures(flat)}
    return result


def fails(report: Report, needed: str) -> bool:
    return GRADES.index(report["grade"]) > GRADES.index(needed)


def resolution(truth: Truth, index: int) -> float:
    """About the smallest relative error of this whole output that would miss `standard`."""
    if any(index in source.dependents for source in truth.sources.values()) and index not in truth.sources:
        truth = truth.conditioned_on([target.eager for target in truth.targets])
    if isinstance(truth.targets[index], discrete.Choice):
        return 0.0
    replays = truth.replays(is_narrow=truth.may_be_narrow(index))
    while replays.count < _FEW_REPLAYS and replays.draw():
        pass
    return replays.spreads[index].resolution()


# How unusual an input is, as |log2|. A message shows the failing element with the most ordinary inputs.
_ODDNESS_OF_ZERO, _ODDNESS_OF_NON_FINITE = 16, 1000
_MOST_INPUTS = 3
_LARGEST_SAMPLE = 1 << 20


class Output:
    """Describes elements of an output for a message. Flat indices count both parts of a complex number."""

    def __init__(self, name: str, got: Tensor, expected: Tensor, inputs: dict[str, Tensor]) -> None:
        self._name, self._got, self._expected = name, got, expected
        self._parts = 2 if got.is_complex() else 1
        fitting = [item for item in inputs.items() if _broadcasts(item[1], got.shape)]
        self._inputs = dict(fitting[:_MOST_INPUTS])

    def _index(self, flat: Any) -> tuple[Any, ...]:
        shape = self._got.shape
        return tuple(flat // self._parts // shape[dim + 1 :].numel() % size for dim, size in enumerate(shape))

    def _values(self, tensor: Tensor, flat: Tensor) -> Tensor:
        # PyTorch cannot index every dtype, but it can index their bits.
        bits = bits_of(tensor.expand(self._got.shape)[None])[(torch.zeros_like(flat), *self._index(flat))]
        values = to_fp64(bits.contiguous().view(tensor.dtype)).reshape(len(flat), -1)
        return values.gather(1, (flat % self._parts % values.shape[1])[:, None])[:, 0]

    def element(self, flat: int) -> dict[str, Any]:
        index, tensors = self._index(flat), (*self._inputs.values(), self._got)
        parts = [to_fp64(tensor.expand(self._got.shape)[index]).view(-1) for tensor in tensors]
        read = [values[flat % self._parts % len(values)] for values in parts]
        *inputs, got, expected = torch.stack([*read, self._expected.reshape(-1)[flat]]).tolist()
        return {
            "tensor": self._name,
            "index": list(index),
            "inputs": [
                {"name": name, "value": value} for name, value in zip(self._inputs, inputs, strict=True)
            ],
            "expected": expected,
            "got": got,
        }

    def failures(self, flat: Tensor) -> dict[str, Any]:
        """What these elements have in common; see `Failures` in src/core/accuracy.h."""
        width = self._got.shape[-1] if self._got.dim() else 1
        rows, columns = flat // self._parts // width, flat // self._parts % width
        inputs = [self._values(tensor, flat) for tensor in self._inputs.values()]
        oddness = torch.zeros_like(flat, dtype=torch.float64)
        for values in inputs:
            odd = values.abs().log2().abs().nan_to_num(_ODDNESS_OF_NON_FINITE, _ODDNESS_OF_NON_FINITE)
            oddness += odd.masked_fill(values == 0, _ODDNESS_OF_ZERO)
        count = self._expected.numel()
        everywhere = torch.arange(0, count, count // _LARGEST_SAMPLE | 1, device=flat.device)
        distances = (columns - columns[0]) | 1 << 16
        return {
            "ordinary": self.element(int(flat[oddness.argmin()])),
            "count": len(flat),
            "judged": self._expected.numel(),
            "row_count": self._got.numel() // width,
            "column_count": width,
            "rows": _bounds(rows),
            "columns": _bounds(columns),
            "column_period": int((distances & -distances).min()),
            "inputs": [
                _ranges(values) | {"whole": _ranges(self._values(tensor, everywhere))}
                for values, tensor in zip(inputs, self._inputs.values(), strict=True)
            ],
        }


def _ranges(values: Tensor) -> dict[str, Any]:
    return {"value": _bounds(values), "size": _bounds(values.abs())}


def _bounds(values: Tensor) -> dict[str, float]:
    values = values[~values.isnan()]
    if not len(values):
        return {"lowest": math.inf, "highest": -math.inf}
    return {"lowest": values.min().item(), "highest": values.max().item()}


def _broadcasts(tensor: Tensor, shape: torch.Size) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(size in (1, full) for size, full in pairs)
