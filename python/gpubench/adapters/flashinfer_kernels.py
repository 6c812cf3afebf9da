"""`flashinfer` and `flashinfer_pdl`: the installed package's activations; the second overlaps launches."""

from gpubench._packages import require
from gpubench._problem import FILLED, Problem, Solution, Tensors, require_gpu

_OPS = ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul")


def solve(problem: Problem, dependent: bool = False) -> Solution:
    flashinfer = require("flashinfer", "flashinfer-python")
    require_gpu(problem)
    if problem.op not in _OPS or problem.mode != "fwd" or not problem.packed:
        raise NotImplementedError(f"FlashInfer has only the packed forward of {', '.join(_OPS)}")
    kernel = getattr(flashinfer.activation, problem.op)

    def call(inputs: Tensors, outputs: Tensors) -> object:
        x = inputs[0]
        if x.itemsize != 2 or not x.is_contiguous() or x.data_ptr() % 16 or outputs[0].data_ptr() % 16:
            raise NotImplementedError("FlashInfer needs a contiguous, aligned 16-bit tensor")
        # Its own check is of the packed row, but it also loads vectors from where the second half starts.
        if outputs[0].shape[-1] * x.itemsize % 16:
            raise NotImplementedError("FlashInfer needs a width that is a multiple of 16 bytes")
        kernel(x, out=outputs[0], enable_pdl=dependent)
        return FILLED

    return Solution(call, dependent_launch=dependent, details=lambda: {"flashinfer": flashinfer.__version__})
