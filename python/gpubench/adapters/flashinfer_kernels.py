"""`flashinfer` and `flashinfer_pdl`: the installed package's activations; the second overlaps launches."""

from gpubench._case import Case, Solution, Tensors, require, require_gpu

_OPS = ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul")


def solve(case: Case, dependent: bool = False) -> Solution:
    flashinfer = require("flashinfer", "flashinfer-python")
    require_gpu(case)
    if case.op not in _OPS or case.mode != "fwd" or not case.packed:
        raise NotImplementedError(f"FlashInfer has only the packed forward of {', '.join(_OPS)}")
    kernel = getattr(flashinfer.activation, case.op)

    def call(inputs: Tensors, outputs: Tensors) -> None:
        x = inputs[0]
        if x.itemsize != 2 or not x.is_contiguous() or x.data_ptr() % 16:
            raise NotImplementedError("FlashInfer needs a contiguous, aligned 16-bit tensor")
        kernel(x, out=outputs[0], enable_pdl=dependent)

    return Solution(call, dependent_launch=dependent, details=lambda: {"flashinfer": flashinfer.__version__})
