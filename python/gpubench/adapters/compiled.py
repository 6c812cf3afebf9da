"""`torch_compile`: the eager function, compiled and autotuned for each shape."""

import functools
from typing import Any

import torch

from gpubench._problem import Problem, Solution
from gpubench.adapters import eager


def solve(problem: Problem) -> Solution:
    options: dict[str, Any] = {"max_autotune_pointwise": problem.on_gpu}
    # Our own functions must compile whole. A user's reference may have breaks, as it would in a model.
    whole = problem.family != "python"
    return eager.solve(
        problem, functools.partial(torch.compile, fullgraph=whole, dynamic=False, options=options)
    )
