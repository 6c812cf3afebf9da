"""Check and time GPU kernels from Python, with the engine of the gpubench command.

`gpubench.ops` registers the fused kernels as PyTorch operators, and `gpubench.kernels` and
`gpubench.attention` wrap those in functions. Nothing here imports torch until it is needed.
"""

from gpubench._run.callables import assert_right, compare, do_bench
from gpubench._run.rows import Row
from gpubench._run.served import Judge
from gpubench._run.sweep import run

__all__ = ["Judge", "Row", "assert_right", "compare", "do_bench", "run"]
