"""`liger`: the installed package's gated activations. It copies packed halves, so use `--layout split`."""

from importlib import metadata
from typing import Any

from gpubench._case import Case, Solution, Tensors, require, require_gpu

_FUNCTIONS = {
    "silu_and_mul": ("swiglu", "LigerSiLUMulFunction"),
    "mul_and_silu": ("swiglu", "LigerSiLUMulFunction"),
    "gelu_tanh_and_mul": ("geglu", "LigerGELUMulFunction"),
}
_WIDEST = 65536


def solve(case: Case) -> Solution:
    require("liger_kernel", "liger-kernel")
    require_gpu(case)
    if case.op not in _FUNCTIONS:
        raise NotImplementedError(f"Liger has only {', '.join(_FUNCTIONS)}")
    if case.mode != "fwd":
        raise NotImplementedError("Liger's backward overwrites its inputs")
    module, name = _FUNCTIONS[case.op]
    function = getattr(require(f"liger_kernel.ops.{module}", "liger-kernel"), name)

    def call(inputs: Tensors, outputs: Tensors) -> Any:
        if outputs[0].shape[1] > _WIDEST:
            raise NotImplementedError(f"Liger takes at most {_WIDEST} columns")
        return function.apply(*case.apart(inputs))

    return Solution(call, details=lambda: {"liger": metadata.version("liger-kernel")})
