"""`sglang`: the operators that come built in sgl_kernel. `sglang_pdl`: those that SGLang compiles itself."""

import torch

from gpubench._problem import FILLED, Problem, Solution, Tensors, require_gpu
from gpubench.adapters._operators import import_operators, require_forward, require_plain_rows, version_of

_GATED = ["silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"]
_COMPILED_ACTIVATIONS = "sglang.kernels.ops.activation.activation"
_COMPILED_CLAMP = "sglang.kernels.ops.attention.clamp_position"


def _solve_clamp(problem: Problem) -> Solution:
    kernel = import_operators(_COMPILED_CLAMP, "sglang").clamp_position_cuda
    require_forward("SGLang", problem, ["clamp_position"])
    require_gpu(problem)
    return Solution(
        lambda inputs, _outputs: kernel(inputs[0]), details=lambda: {"sglang": version_of("sglang")}
    )


def solve(problem: Problem, dependent: bool = False) -> Solution:
    if problem.op == "clamp_position" and not dependent:
        return _solve_clamp(problem)
    vector_bytes = 16
    if dependent:
        module, packages = import_operators(_COMPILED_ACTIVATIONS, "sglang"), ["sglang"]
        require_forward("sglang_pdl", problem, [*_GATED, "relu2"])
        require_gpu(problem)
        major = torch.cuda.get_device_capability(problem.device)[0]
        if major < 9:
            raise NotImplementedError("dependent launch needs sm_90 or later")
        vector_bytes = 32 if major >= 10 else 16
    else:
        module, packages = import_operators("sgl_kernel", "sglang-kernel"), ["sglang-kernel", "sgl-kernel"]
        require_forward("SGLang", problem, [*_GATED, "clamp_position"])
    kernel = getattr(module, problem.op)

    def call(inputs: Tensors, outputs: Tensors) -> object:
        x, out = inputs[0], outputs[0]
        # Its own check is of the packed row, but it also loads vectors from where the second half starts.
        require_plain_rows(
            "SGLang", [x, out], alignment=vector_bytes, width_multiple=vector_bytes // x.itemsize
        )
        kernel(x, out)
        return FILLED

    return Solution(call, dependent_launch=dependent, details=lambda: {packages[0]: version_of(*packages)})
