"""Makes the truth for each set of inputs, grades against the chosen one, and says what that proves."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gpubench._engine.errors import OpError, OpTooLarge
from gpubench._engine.tensors import bits_of, copy_of, unexpanded
from gpubench._user_op import analysis, grading
from gpubench._user_op.distribution import Distribution, distributions_of, launches_for
from gpubench._user_op.footprint import footprints
from gpubench._user_op.formats import format_of
from gpubench._user_op.input_sets import PERTURBATIONS, Perturbation, Variation
from gpubench._user_op.runs import Run, Runner
from gpubench._user_op.truth import Truth

FRESH_SEED = 0x5EED
_SAMPLES_SEED = 0x5A3B1E
# A varied set is made gentler if the reference is inaccurate in more than this fraction of an output.
_INACCURATE_FRACTION = 0.05
# A case proves nothing if its resolution is above the first. Below the second, later sets do not refine it.
_CONCLUSIVE, _FINE_ENOUGH = 0.1, 0.01


@dataclass(frozen=True)
class Rules:
    needed: str
    tolerance: tuple[float, float] | None
    input_names: Sequence[str]  # of those that a message may show


class Oracle(abc.ABC):
    values: list[Tensor]  # those of the chosen set
    remark = ""  # how the truth falls short of the usual one
    random_launches = 0
    refines_resolution = True  # If not, a set's resolution is found only where a verdict needs it.

    def __init__(self, runner: Runner, given: Run, sample: Truth, seed: int) -> None:
        """`sample` is the truth on the given inputs, or on a piece of them."""
        self._runner, self._seed, self._is_replayable = runner, seed, sample.is_replayable
        self._nonfinite_fractions = [target.nonfinite_fraction for target in sample.targets]
        self._intensities: dict[str, tuple[float, ...]] = {}
        self._variation = Variation(runner.calls, is_safe=not analysis.may_fault_on_other_values(given.tape))
        self._has_softmax = analysis.has_softmax(given.tape)
        # Only the largest outputs decide the resolution, since a small one may well cancel to zero.
        sizes = [target.truth.numel() for target in sample.targets[: runner.returned_count or None]]
        self._main = [index for index, size in enumerate(sizes) if size == max(sizes) > 0]
        self._given_subsamples = self._subsamples(sample)
        # A gradient depends on dy, even where it is the same for any input, as a linear layer's is.
        self._has_varied, self._has_changed = False, runner.mode != "fwd"
        self._resolution = math.inf
        self._note(sample, is_other=False)

    @abc.abstractmethod
    def choose(self, input_set: str) -> bool:
        """If the set does not apply, nothing can be graded until another is chosen."""

    @abc.abstractmethod
    def grade(self, launches: Sequence[Sequence[Tensor]], rules: Rules) -> grading.Report:
        """Only a random reference has more than one launch."""

    @property
    @abc.abstractmethod
    def specified(self) -> Sequence[Tensor | None]:
        """For each graded tensor, a mask of the elements that count on the chosen set, or None for all."""

    @abc.abstractmethod
    def _altered(self, perturbation: Perturbation, intensity: float) -> Truth | None:
        """None if the reference refuses these inputs."""

    def resolution(self) -> tuple[float, str]:
        """The smallest relative error that the sets so far would show, and why that proves nothing, if so."""
        if self._has_varied and not self._has_changed:
            return self._resolution, "the output does not depend on the inputs"
        if self._resolution <= _CONCLUSIVE:
            return self._resolution, ""
        cause = "chance" if self.random_launches else "rounding"
        fraction = f"{self._resolution:.0%} of it" if self._resolution < 1 else "all of it"
        return self._resolution, f"{cause} alone can move the output by {fraction}"

    def _subsamples(self, truth: Truth) -> list[Tensor]:
        return [truth.targets[index].subsample(truth.targets[index].truth).clone() for index in self._main]

    def _note(self, truth: Truth, *, is_other: bool) -> None:
        with self._runner.guarding("the truth in fp64"):
            if is_other and self._main and not self._has_changed:
                pairs = zip(self._subsamples(truth), self._given_subsamples, strict=True)
                self._has_varied = True
                self._has_changed = not all(torch.allclose(*pair, 1e-9, 0, equal_nan=True) for pair in pairs)
            enough = _FINE_ENOUGH if self.refines_resolution else _CONCLUSIVE
            if self._resolution > enough or truth.is_chaotic:
                found = max((self._resolution_of(truth, index) for index in self._main), default=0.0)
                self._resolution = min(self._resolution, found)
                truth.is_chaotic = _CONCLUSIVE < found < math.inf and not self.random_launches

    def _resolution_of(self, truth: Truth, index: int) -> float:
        return grading.resolution(truth, index)

    def _run_if_defined(self, tensors: Sequence[Tensor] | None, seed: int) -> Run | None:
        try:
            return None if tensors is None else self._runner.run(tensors, seed)
        except OpTooLarge:
            raise
        except OpError:
            return None

    def _applies(self, name: str) -> bool:
        chosen = self._variation.chosen(PERTURBATIONS[name], self._runner.calls.tensors)
        if name == "masked":
            return self._has_softmax and len(chosen) == 1
        # At a kink, which zeros often are, a gradient is a matter of convention.
        return bool(chosen) and (name != "zeros" or self._runner.mode == "fwd")

    def _derived(self, name: str) -> Truth | None:
        perturbation = PERTURBATIONS[name]
        intensities = self._intensities.get(name, perturbation.intensities) if self._applies(name) else ()
        for intensity in intensities:
            with self._runner.guarding("the truth"):
                truth = self._altered(perturbation, intensity)
                if truth is None or (name == "masked" and any(t.truth.isnan().any() for t in truth.targets)):
                    continue
                for target in truth.targets:
                    target.judge_only_where_accurate()
                is_inaccurate = any(
                    target.inaccurate_fraction > _INACCURATE_FRACTION + fraction
                    for target, fraction in zip(truth.targets, self._nonfinite_fractions, strict=True)
                )
                if intensity == intensities[-1] or not (is_inaccurate or truth.is_near_overflow()):
                    self._intensities[name] = (intensity,)
                    return truth
                del truth
        self._intensities[name] = ()
        return None


class WholeOracle(Oracle):
    """Keeps the truth for the given inputs, for the chosen set, and for `most_kept` others."""

    most_kept = 0
    _chosen = "given"

    def __init__(self, runner: Runner, given: Run, seed: int, *, is_random: bool) -> None:
        self._runner, self._seed, self._is_replayable = runner, seed, False
        self._given = self._truth_of(given)
        self._kept: dict[str, Truth | None] = {}
        self._unresolved: list[str] = []  # the sets whose resolution was put off, in order
        if is_random:
            self.random_launches = launches_for(self._given)
            self.remark = "the distribution of the reference's own runs"
        else:
            runner.require_determinism(given, seed, [list], is_replayable=self._given.is_replayable)
            if not self._given.is_replayable:
                self.remark = "the reference's own output, since its steps cannot be replayed in fp64"
        self._given_distributions = self._sampled(self._given)
        self._use(self._given)
        super().__init__(runner, given, self._given, seed)

    def _use(self, truth: Truth) -> None:
        self._truth, self.values = truth, truth.values
        self._distributions = self._given_distributions if truth is self._given else self._sampled(truth)

    def _sample(self, truth: Truth, number: int) -> list[Tensor]:
        return self._runner.sample(truth.values, self._seed + _SAMPLES_SEED + number)

    def _sampled(self, truth: Truth) -> dict[int, Distribution]:
        if not self.random_launches:
            return {}
        with self._runner.guarding("sampling the reference"):
            return distributions_of(truth, lambda number: self._sample(truth, number))

    def _resolution_of(self, truth: Truth, index: int) -> float:
        if self.random_launches and truth is not self._given:
            return math.inf
        if index not in self._distributions:
            return super()._resolution_of(truth, index)
        runs = [self._sample(truth, -1 - number) for number in range(self.random_launches)]
        return self._distributions[index].resolution(runs)

    def choose(self, input_set: str) -> bool:
        if self._truth is not self._given:
            self._truth.release()
        self._use(self._given)
        self._chosen = input_set
        if input_set == "given":
            return True
        self._given.release()
        if input_set in self._kept:
            self._use(self._kept[input_set] or self._given)
            return self._kept[input_set] is not None
        truth = self._derived(input_set) if input_set in PERTURBATIONS else self._other(input_set)
        if truth is not None:
            truth.is_chaotic = self._given.is_chaotic  # until this set's own resolution is known
            self._use(truth)
            if input_set != "unread" and (input_set != "fresh" or self._runner.calls.draws.sizes):
                if not self.refines_resolution and _FINE_ENOUGH < self._resolution <= _CONCLUSIVE:
                    self._unresolved.append(input_set)
                self._note(truth, is_other=truth is not self._given)
        if len(self._kept) < self.most_kept:
            self._kept[input_set] = truth
        return truth is not None

    def grade(self, launches: Sequence[Sequence[Tensor]], rules: Rules) -> grading.Report:
        truth, got = self._truth, launches[-1]
        steady = [index for index in range(len(got)) if index not in self._distributions]
        found = [item.verdict(launches) for item in self._distributions.values()]
        found += grading.verdicts(truth, got, rules.needed, rules.tolerance, steady)
        report = grading.report(found, dict(zip(rules.input_names, truth.values, strict=False)), rules.needed)
        if self._chosen not in self._unresolved or not grading.fails(report, rules.needed):
            return report
        # The set may turn out to be chaotic, which excuses some errors and never adds one.
        names, self._unresolved, self.refines_resolution = self._unresolved, [], True
        for name in names:
            self.choose(name)
        return self.grade(launches, rules)

    @property
    def specified(self) -> Sequence[Tensor | None]:
        return [target.specified for target in self._truth.targets]

    def _other(self, input_set: str) -> Truth | None:
        calls = self._runner.calls
        if input_set == "fresh":
            seed = self._seed + FRESH_SEED
            run = self._run_if_defined(calls.tensors_like_the_given(seed), seed)
            return self._truth_of(run) if run else self._given
        with self._runner.guarding("the truth"):
            if input_set == "constants":
                tensors = self._variation.with_varied_constants(calls.tensors, self._seed)
            else:
                tensors = self._with_nan_where_unread()
        run = self._run_if_defined(tensors, self._seed)
        truth = self._truth_of(run, is_varied=True) if run else None
        for target in truth.targets if truth else ():
            target.judge_only_where_accurate()
        return truth

    def _with_nan_where_unread(self) -> list[Tensor] | None:
        calls, given = self._runner.calls, self._given
        tensors = list(calls.tensors)
        found = footprints(given.tape, given.values) if given.is_replayable else []
        for index, footprint in enumerate(found[: calls.varying_count]):
            may_vary = format_of(tensors[index].dtype) and index not in calls.fixed
            if footprint and may_vary and not footprint.read.all():
                tensors[index] = copy_of(tensors[index])
                nan = bits_of(torch.full((), math.nan).to(tensors[index].dtype))
                bits_of(unexpanded(tensors[index])).masked_fill_(~unexpanded(footprint.read), int(nan))
        has_changed = any(new is not old for new, old in zip(tensors, calls.tensors, strict=True))
        return tensors if has_changed else None

    def _altered(self, perturbation: Perturbation, intensity: float) -> Truth | None:
        given = self._runner.calls.tensors
        tensors = self._variation.derive(perturbation, intensity, given, self._seed, redraws=True)
        run = self._run_if_defined(tensors, self._seed)
        return self._truth_of(run, is_varied=True) if run else None

    def _truth_of(self, run: Run, *, is_varied: bool = False) -> Truth:
        with self._runner.guarding("the truth in fp64"):
            parts = (run.tape, run.values, run.eager, self._runner.names, run.specified)
            return Truth(*parts, is_varied=is_varied, is_trusted=self._is_replayable)
