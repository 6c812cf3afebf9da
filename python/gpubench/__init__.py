"""Check and time GPU kernels from Python, with the engine of the gpubench command.

`gpubench.ops` registers the fused kernels as PyTorch operators, and `gpubench.kernels` and
`gpubench.attention` wrap those in functions. Nothing here imports torch until it is needed.
"""

import functools
from collections.abc import Callable
from typing import Any

from gpubench._run.callables import assert_right, compare, do_bench
from gpubench._run.rows import Row
from gpubench._run.served import Judge
from gpubench._run.sweep import run

__all__ = ["Judge", "Row", "assert_right", "compare", "do_bench", "fuse", "run"]


def fuse(
    function: Callable[..., Any] | None = None, *, format: str = "none", linear: bool = False
) -> Callable[..., Any]:
    """Gives a function that is called as `function` is, and runs as one generated kernel.

    With a `format` such as "fp8", it takes and gives what torch.ops.gpubench.silu_and_mul_fp8 does, and
    the function's scalars by keyword. With `linear`, it is called as linear_silu_and_mul is, or its fp8 form.
    A call raises NotImplementedError if the function cannot be traced.
    """
    from gpubench._torch_ops import fusing

    if function is None:
        return functools.partial(fuse, format=format, linear=linear)
    return fusing.fuse(function, format, linear)
