"""clamp_position."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpubench._problem import Function, Problem, Tensors


class ClampProblem(Problem):
    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        return wrap(lambda inputs: inputs[0].clamp(min=1) - 1)


PROBLEM = ClampProblem
