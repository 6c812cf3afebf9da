"""`liger`: the installed package's gated activations, each through its quickest entry for the layout."""

from importlib import metadata
from typing import Any

from gpubench._packages import require
from gpubench._problem import Problem, Solution, Tensors, require_gpu

_FUNCTIONS = {
    "silu_and_mul": ("swiglu", "LigerSiLUMulFunction"),
    "mul_and_silu": ("swiglu", "LigerSiLUMulFunction"),
    "gelu_tanh_and_mul": ("geglu", "LigerGELUMulFunction"),
}
# The others copy packed halves first. Older releases lack it.
_PACKED_SILU = "LigerFusedGateUpSiLUMulFunction"
_WIDEST = 65536


def solve(problem: Problem) -> Solution:
    require("liger_kernel", "liger-kernel")
    require_gpu(problem)
    if problem.op not in _FUNCTIONS:
        raise NotImplementedError(f"Liger has only {', '.join(_FUNCTIONS)}")
    module_name, name = _FUNCTIONS[problem.op]
    module = require(f"liger_kernel.ops.{module_name}", "liger-kernel")
    whole = problem.op == "silu_and_mul" and problem.packed and hasattr(module, _PACKED_SILU)
    # Their backward leaves the gradients in the gate and `up` that the forward saved.
    in_place = problem.mode != "fwd" and not whole
    function = getattr(module, _PACKED_SILU if whole else name)

    def call(inputs: Tensors, _outputs: Tensors) -> Any:
        halves = problem.apart(inputs)
        if halves[0].shape[1] > _WIDEST:
            raise NotImplementedError(f"Liger takes at most {_WIDEST} columns")
        # One forward serves many launches of a backward, and the engine can restore only its own tensors.
        if in_place and problem.mode == "bwd" and not all(half.is_contiguous() for half in halves):
            raise NotImplementedError(
                f"the backward of Liger's {name} overwrites its copies of strided inputs; "
                "give it --layout split, with no padding"
            )
        return function.apply(*(inputs if whole else halves))

    return Solution(
        call,
        forward_only=True,
        in_place=in_place,
        details=lambda: {"liger": metadata.version("liger-kernel"), "function": function.__name__},
    )
