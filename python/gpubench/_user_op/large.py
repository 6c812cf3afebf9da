"""The oracle of a case whose truth does not fit in memory at once."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from gpubench._user_op import grading
from gpubench._user_op.input_sets import DERIVATIONS, Derivation
from gpubench._user_op.layout import bits_of, copy_of, distinct
from gpubench._user_op.oracle import FRESH_SEED, Oracle, Rules
from gpubench._user_op.pieces import Cut, truth_of_piece
from gpubench._user_op.runs import Run, Runner
from gpubench._user_op.truth import Truth


class LargeOracle(Oracle):
    """Keeps one set of inputs and the reference's output, and makes each piece's truth when it is needed.

    Another set overwrites the inputs. A varied set repeats one piece, and only that piece is graded.
    """

    def __init__(self, runner: Runner, given: Run, seed: int, cut: Cut) -> None:
        with runner.guarding("the truth in fp64"):
            first = truth_of_piece(runner, given, cut, 0)
        super().__init__(runner, given, first, seed)
        parts = (functools.partial(cut.of_outputs, start=start) for start in cut.starts)
        runner.require_determinism(given, seed, parts, is_explained=first.is_explained)
        self.remark = (
            f"in fp64, in {len(cut.starts)} pieces"
            if first.is_explained
            else "the reference's own output, since fp64 does not fit in memory"
        )
        self._cut = cut
        self._unaltered: list[Tensor] = []
        self._varied: Truth | None = None
        self._reports: dict[tuple[object, ...], grading.Report] = {}
        self._use(given, is_given=True)

    def _use(self, run: Run | None, *, is_given: bool = False) -> None:
        self._run, self._is_given = run, is_given
        self.values = run.values if run else []

    def _load(self, seed: int) -> bool:
        calls = self._runner.calls
        self._use(None)
        self._unaltered = []
        tensors = calls.tensors_like_the_given(seed)
        while tensors:  # Each is freed as it is copied.
            _overwrite(calls.tensors[len(tensors) - 1], tensors.pop())
        is_given = seed == self._seed
        self._use(
            (self._runner.run if is_given else self._run_if_defined)(calls.tensors, seed), is_given=is_given
        )
        return self._run is not None

    def choose(self, input_set: str) -> bool:
        self._varied = None
        if input_set == "fresh" and self._load(self._seed + FRESH_SEED):
            return True
        if input_set in DERIVATIONS:
            self._varied = self._derived(input_set)
        if self._varied:
            self._note(self._varied, is_other=True)
        elif not self._is_given and input_set in ("given", "fresh"):
            self._load(self._seed)
        return self._varied is not None or input_set in ("given", "fresh")

    def _altered(self, derivation: Derivation, intensity: float) -> Truth | None:
        cut, tensors = self._cut, self._runner.calls.tensors
        if not self._unaltered:
            pieces = enumerate(cut.of_inputs(tensors, 0))
            self._unaltered = [
                copy_of(item) if index in self._variation.noise else item for index, item in pieces
            ]
        piece = self._variation.derive(derivation, intensity, self._unaltered, self._seed, redraws=False)
        if piece is None:
            return None
        self._use(None)
        for index in self._variation.noise:
            if index not in cut.inputs:
                _overwrite(tensors[index], piece[index])
                continue
            for start in cut.starts:
                held = cut.narrow(tensors[index], start)
                _overwrite(held, piece[index].narrow(cut.dim, 0, held.shape[cut.dim]))
        self._use(self._run_if_defined(tensors, self._seed))
        return self._piece(self._run, 0, is_varied=True) if self._run else None

    def _piece(self, run: Run, start: int, *, is_varied: bool = False) -> Truth:
        return truth_of_piece(
            self._runner, run, self._cut, start, is_varied=is_varied, is_trusted=self._is_explained
        )

    @property
    def specified(self) -> Sequence[Tensor | None]:
        assert self._run is not None
        return self._run.specified

    def grade(self, launches: Sequence[Sequence[Tensor]], rules: Rules) -> grading.Report:
        assert self._run is not None
        got = launches[-1]
        if self._varied:
            return self._grade_piece(self._varied, got, 0, rules)
        # Every piece's truth must be made again, so outputs that have been graded before are not.
        key = rules.needed, self._is_given, *(checksum for tensor in got for checksum in _checksums(tensor))
        if key not in self._reports:
            self._reports[key] = self._grade_pieces(self._run, got, rules)
        return copy.deepcopy(self._reports[key])

    def _grade_piece(self, truth: Truth, got: Sequence[Tensor], start: int, rules: Rules) -> grading.Report:
        piece = self._cut.of_outputs(got, start)
        found = grading.verdicts(truth, piece, rules.needed, rules.tolerance, range(len(piece)))
        report = grading.report(found, dict(zip(rules.input_names, truth.values, strict=False)), rules.needed)
        _place_in_whole(report, self._cut.dim, start)
        return report

    def _grade_pieces(self, run: Run, got: Sequence[Tensor], rules: Rules) -> grading.Report:
        """It stops at the first piece that fails."""
        reports = []
        for start in self._cut.starts:
            if start and not any(tensor.numel() for tensor in self._cut.of_outputs(got, start)):
                break
            reports.append(self._grade_piece(self._piece(run, start), got, start, rules))
            if grading.fails(reports[-1], rules.needed):
                break
        return reports[-1] | {
            "grade": max((report["grade"] for report in reports), key=grading.GRADES.index),
            **{key: max(report[key] for report in reports) for key in grading.FIGURES},
            "worst": max(reports, key=lambda report: report["max_ulp"])["worst"],
        }


def _checksums(tensor: Tensor) -> list[int]:
    generator = torch.Generator(tensor.device).manual_seed(0)
    weights = (
        torch.randint(1 << 62, (min(tensor.numel() * 2, 1 << 24),), generator=generator, device=tensor.device)
        | 1
    )
    parts = bits_of(tensor).reshape(-1).split(1 << 24)
    return list(torch.stack([(part * weights[: len(part)]).sum() for part in parts]).tolist())


def _place_in_whole(report: grading.Report, dim: int, start: int) -> None:
    """Which rows of one piece fail says nothing of the whole, but its columns and values do."""
    failures = report.pop("failures", None)
    for element in (report["worst"], report["first_bad"], failures and failures["ordinary"]):
        if element and start:
            element["index"][dim] += start
    if failures and dim < len(failures["ordinary"]["index"]) - 1:
        report["failures"] = failures | {"rows": {"lowest": 0, "highest": failures["row_count"] - 1}}


def _overwrite(held: Tensor, new: Tensor) -> None:
    if new is held:
        return
    once = distinct(held)
    bits_of(once).copy_(bits_of(new[tuple(slice(size) for size in once.shape)]))
