"""Makes the truth for each set of inputs, and grades against the one that is chosen."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gpubench._user_op import analysis, grading, input_sets
from gpubench._user_op.errors import OpError, OpTooLarge
from gpubench._user_op.input_sets import Derivation
from gpubench._user_op.runs import Run, Runner
from gpubench._user_op.truth import Truth

FRESH_SEED = 0x5EED
# A derived set is made gentler if the reference is inaccurate in more than this share of an output.
_INACCURATE_SHARE = 0.05


class Oracle(abc.ABC):
    values: list[Tensor]  # those of the chosen set
    remark = ""  # how the truth falls short of the usual one

    def __init__(self, runner: Runner, given: Run, sample: Truth, seed: int) -> None:
        """`sample` is the truth on the given inputs, or on a piece of them."""
        self._runner, self._seed = runner, seed
        self._nonfinite_shares = [target.nonfinite_share for target in sample.targets]
        self._intensities: dict[str, tuple[float, ...]] = {}
        is_safe = not analysis.may_fault_on_other_values(given.tape)
        varying = sample.values[: runner.calls.varying_count]
        self._alterable = input_sets.alterable(varying) if is_safe else []

    @abc.abstractmethod
    def choose(self, input_set: str) -> bool:
        """If the set does not apply, the given one is chosen."""

    @abc.abstractmethod
    def grade(
        self, input_names: Sequence[str], got: Sequence[Tensor], needed: str, rules: grading.Rules
    ) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _altered(self, derivation: Derivation, intensity: float) -> Truth | None:
        """None if the reference refuses these inputs."""

    def _run_if_defined(self, tensors: Sequence[Tensor], seed: int) -> Run | None:
        try:
            return self._runner.run(tensors, seed)
        except OpTooLarge:
            raise
        except OpError:
            return None

    def _derived(self, name: str) -> Truth | None:
        derivation = input_sets.DERIVATIONS[name]
        intensities = self._intensities.get(name, derivation.intensities) if self._alterable else ()
        for intensity in intensities:
            with self._runner.guarding("the truth"):
                truth = self._altered(derivation, intensity)
                if truth is None:
                    continue
                for target in truth.targets:
                    target.judge_only_where_accurate()
                is_inaccurate = any(
                    target.inaccurate_share > _INACCURATE_SHARE + share
                    for target, share in zip(truth.targets, self._nonfinite_shares, strict=True)
                )
                if intensity == intensities[-1] or not (is_inaccurate or truth.is_near_overflow()):
                    self._intensities[name] = (intensity,)
                    return truth
                del truth
        self._intensities[name] = ()
        return None


class WholeOracle(Oracle):
    """Keeps the truth for the given inputs, and for one other set."""

    def __init__(self, runner: Runner, given: Run, seed: int) -> None:
        self._runner = runner
        self._given = self._truth_of(given, is_given=True)
        super().__init__(runner, given, self._given, seed)
        runner.require_determinism(given, seed, [list], is_explained=self._given.is_explained)
        self._use(self._given)

    def _use(self, truth: Truth) -> None:
        self._truth, self.values = truth, truth.values

    def choose(self, input_set: str) -> bool:
        self._use(self._given)
        if input_set == "given":
            return True
        self._given.release()
        truth = self._fresh() if input_set == "fresh" else self._derived(input_set)
        self._use(truth or self._given)
        return truth is not None

    def grade(
        self, input_names: Sequence[str], got: Sequence[Tensor], needed: str, rules: grading.Rules
    ) -> dict[str, Any]:
        return grading.grade(self._truth, input_names, got, needed, rules)

    def _fresh(self) -> Truth:
        seed = self._seed + FRESH_SEED
        tensors = self._runner.calls.tensors_like_the_given(seed)
        run = None if tensors is None else self._run_if_defined(tensors, seed)
        return self._truth_of(run) if run else self._given

    def _altered(self, derivation: Derivation, intensity: float) -> Truth | None:
        given = self._runner.calls.tensors
        tensors = input_sets.derive(derivation, intensity, given, self._alterable, self._seed)
        run = self._run_if_defined(tensors, self._seed)
        return self._truth_of(run) if run else None

    def _truth_of(self, run: Run, *, is_given: bool = False) -> Truth:
        with self._runner.guarding("the truth in fp64"):
            return Truth(
                run.tape, run.values, run.real, self._runner.names, run.specified, checks_bias=is_given
            )
