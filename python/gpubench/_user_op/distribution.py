"""Grades an output of a reference that draws random numbers, by the distribution that it comes from.

Some runs of the reference give each element's mean, spread and range. Others show how much a few statistics
of a whole output vary against those. A provider's launches must give the same statistics.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gpubench._user_op.formats import TF32, numbers
from gpubench._user_op.grading import Miss, Verdict
from gpubench._user_op.spread import cut_for
from gpubench._user_op.target import Target
from gpubench._user_op.truth import Truth

# A small case is sampled more often, since each sample says less.
_SMALL_CASE = 1 << 18
_MANY_RUNS, _FEW_RUNS, _MANY_LAUNCHES = 128, 32, 16
_FURTHEST = 6  # standard deviations that one element may count for
# A formula with no product loses no more than this in fp32.
_SMALL_ERROR = 2.0**-16


def _is_small(truth: Truth) -> bool:
    sizes = [view.storage.size for step in truth.tape.steps for view in step.results]
    return max([*sizes, *(target.truth.numel() for target in truth.targets)]) <= _SMALL_CASE


def launches_for(truth: Truth) -> int:
    return _MANY_LAUNCHES if _is_small(truth) else 1


class Distribution:
    def __init__(self, target: Target, inputs: Sequence[Tensor], rounding: float) -> None:
        """An honest kernel's values may be off by the share `rounding`."""
        self._target, self._rounding = target, rounding if target.format else 0
        first = numbers(target.real)
        self._lowest, self._highest = first, first.clone()
        self._sum, self._squares, self._count = torch.zeros_like(first), torch.zeros_like(first), 0
        self._has_two_values = torch.ones_like(first, dtype=torch.bool)
        # Whole numbers may be labels, whose mean says little, and positions in an input's last dimension.
        self._labels: list[Tensor] | None = None if target.format or first.numel() > _SMALL_CASE else []
        shape = target.real.squeeze(-1).shape if first.dim() else first.shape
        self._pointed = [
            item.reshape(*first.shape[: item.dim() - 1], -1).double().nan_to_num()
            for item in (inputs if self._labels is not None and first.dim() else ())
            if item.is_floating_point() and item.dim() > 1 and item.shape[:-1] in (shape, first.shape[:-1])
        ]
        self._usual: list[Tensor] = []
        self._slack: Tensor | None = None

    def learn(self, output: Tensor) -> None:
        values = numbers(output)
        self._has_two_values &= (
            (values == self._lowest) | (values == self._highest) | (self._lowest == self._highest)
        )
        self._lowest, self._highest = self._lowest.minimum(values), self._highest.maximum(values)
        values -= self._target.truth
        self._sum += values
        self._squares.addcmul_(values, values)
        self._count += 1
        if self._labels is not None:
            self._labels.append(output.clone())

    def settle(self) -> bool:
        """Ends the learning, and says whether the output varies at all."""
        target, offset = self._target, self._sum / self._count
        self._mean = target.truth + offset
        self._judged = self._mean.isfinite() & target.judged
        self._varies = self._judged & (self._lowest < self._highest)
        size = self._lowest.abs().maximum(self._highest.abs()).nan_to_num_(0, 0, 0)
        self._rounded = self._rounding * (size + size.mean(target.row_dims, keepdim=True))
        self._tolerance = 4 * self._rounded + (2 * target.format.ulp(size) if target.format else 0)
        self._deviation = (
            (self._squares / self._count - offset.square()).clamp_(min=0).add_(self._rounded.square()).sqrt_()
        )
        del self._sum, self._squares
        return bool(self._varies.any())

    def calibrate(self, output: Tensor) -> None:
        values = numbers(output)
        self._usual.append(torch.stack(list(self._statistics(values).values())))
        if self._slack is None:
            signs = torch.arange(values.numel(), device=values.device).view(values.shape) % 2 * 2 - 1
            shares = (0.6 * self._rounding, -0.6 * self._rounding, 0.6 * self._rounding * signs)
            moved = [torch.stack(list(self._statistics(values * (1 + share)).values())) for share in shares]
            self._slack = (torch.stack(moved) - self._usual[0]).abs().amax(0)

    def _nearest(self, values: Tensor) -> Tensor:
        """The nearest value that the reference has been seen to give."""
        end = torch.where(2 * values < self._lowest + self._highest, self._lowest, self._highest)
        return torch.where(
            self._has_two_values | values.isnan(), end, values.clamp(self._lowest, self._highest)
        )

    def _is_unseen(self, values: Tensor) -> Tensor:
        return ~((values - self._nearest(values)).abs() <= self._tolerance) & self._judged

    def _statistics(self, values: Tensor) -> dict[str, Tensor]:
        """Each is a mean over the elements, of a number from -1 to 1."""
        scores = ((values - self._mean) / self._deviation / _FURTHEST).nan_to_num_(0).clamp_(
            -1, 1
        ) * self._varies
        outward = scores * self._mean.sign().nan_to_num_(0)
        found = {
            "it has values that the reference never gives": self._is_unseen(values),
            "its share of zeros differs": (values == 0) & self._judged,
            "its mean differs": scores,
            "its mean size differs": outward,
            "its variance differs": scores.square(),
            "its mean distance from the average differs": scores.abs(),
        }
        for dim in (dim for dim, size in enumerate(values.shape) if size > 1):
            found[f"neighbours along dimension {dim} share their draws"] = outward * outward.roll(1, dim)
            found[f"its means along dimension {dim} vary too much"] = outward.mean(dim).square()
        if self._labels:
            found["it prefers other values"] = (torch.stack(self._labels) == values).double().mean(0)
        for number, scores in enumerate(self._pointed):
            positions = values.view(*scores.shape[:-1], -1).long().clamp(0, scores.shape[-1] - 1)
            lowest, highest = scores.aminmax(dim=-1, keepdim=True)
            shares = ((scores.gather(-1, positions) - lowest) / (highest - lowest)).nan_to_num_(0)
            found["it points at other values" + " too" * number] = shares
        return {words: item.mean(dtype=torch.float64) for words, item in found.items()}

    def _fault(self, launches: Sequence[Tensor]) -> str:
        assert self._slack is not None
        each = [self._statistics(values) for values in launches]
        found, usual = (
            torch.stack([torch.stack(list(item.values())) for item in each]),
            torch.stack(self._usual),
        )
        # Launches that repeat their draws, as those of a kernel with a fixed seed do, count as one.
        independence = (found.var(0, correction=0) / usual.var(0)).nan_to_num_(1).clamp_(max=1)
        count = 1 + (len(launches) - 1) * independence
        # This is the normal cut as Student's, by Wallace's approximation.
        freedom = len(usual) - 1
        cut = math.sqrt(
            freedom * math.expm1(cut_for(len(each[0])) ** 2 * (freedom - 1.5) / (freedom - 1) ** 2)
        )
        # A few elements are always allowed, since a count of rare events is far from normal.
        limits = (
            cut * usual.std(0) * (1 / count + 1 / len(usual)).sqrt()
            + self._slack
            + 3 / (count * launches[0].numel())
        )
        excess = ((found.mean(0) - usual.mean(0)).abs() / limits).tolist()
        worst, words = max(zip(excess, each[0], strict=True))
        first = next(iter(each[0]))
        words = first if excess[0] > 1 else words
        return f"{self._target.name} is not distributed as the reference's: {words}" if worst > 1 else ""

    def verdict(self, launches: Sequence[Tensor]) -> Verdict:
        """The last of the launches is the one whose elements a message shows."""
        target, got, each = self._target, launches[-1], [numbers(item) for item in launches]
        values, remark = each[-1], self._fault(each)
        is_bad = self._is_unseen(values) & (~values.isfinite() | ("never gives" in remark))
        expected = Target(target.name, target.real, torch.where(is_bad, self._nearest(values), values), None)
        verdict = Verdict(expected, got, expected.error(got), "standard")
        miss = Miss(is_bad if is_bad.any() else None, remark)
        if miss.elements is not None or remark:
            verdict.grade, verdict.misses = "wrong", dict.fromkeys(("strict", "standard", "loose"), miss)
        else:
            verdict.misses["strict"] = Miss(remark="a random output cannot earn it")
        return verdict

    def resolution(self, runs: Sequence[Tensor]) -> float:
        """The least share by which runs of the reference must be scaled to fail, or of labels be mixed up."""
        each = [numbers(item) for item in runs]
        order = torch.arange(each[0].numel(), device=each[0].device).view(each[0].shape) * 0.618034 % 1
        for share in (2 ** (-step / 2) for step in range(20, -1, -1)):
            if self._target.format:
                spoilt = [values * (1 + share) for values in each]
            else:
                spoilt = [values.where(order >= share, values.roll(1)) for values in each]
            if self._fault(spoilt):
                return share
        return math.inf


def distributions_of(truth: Truth, sample: Callable[[int], list[Tensor]]) -> dict[int, Distribution]:
    """For each output that varies from run to run. `sample` runs the reference with a seed."""
    runs = _MANY_RUNS if _is_small(truth) and not truth.is_varied else _FEW_RUNS
    halves = [item.dtype for item in truth.values if item.dtype in (torch.bfloat16, torch.half)]
    has_products = any(step.flops for step in truth.tape.steps)
    rounding = torch.finfo(halves[0]).eps if halves else TF32.eps if has_products else _SMALL_ERROR
    found = {
        index: Distribution(target, truth.values, rounding)
        for index, target in enumerate(truth.targets)
        if target.truth.numel()
    }
    for seed in range(2 * runs):
        if seed == runs:
            found = {index: item for index, item in found.items() if item.settle()}
        outputs = sample(seed)
        for index, item in found.items():
            (item.learn if seed < runs else item.calibrate)(outputs[index])
    return found
