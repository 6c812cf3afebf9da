"""`torch_compile`: the eager function, compiled and autotuned for each shape."""

from typing import Any

import torch

from gpubench._case import Case, Solution
from gpubench.adapters import eager


def solve(case: Case) -> Solution:
    # fullgraph makes a fall-back to eager an error.
    options: dict[str, Any] = {"max_autotune_pointwise": case.on_gpu}
    return eager.solution_of(
        torch.compile(eager.function_of(case), fullgraph=True, dynamic=False, options=options)
    )
