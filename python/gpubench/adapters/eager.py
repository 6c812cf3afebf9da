"""`torch`: the op in plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable

import torch

from gpubench._problem import Function, Problem, Solution


def solve(problem: Problem, wrap: Callable[[Function], Function] = lambda function: function) -> Solution:
    function = problem.eager(wrap)
    return Solution(
        lambda inputs, _outputs: function(inputs),
        forward_only=True,
        details=lambda: {"torch": str(torch.__version__)},
    )
