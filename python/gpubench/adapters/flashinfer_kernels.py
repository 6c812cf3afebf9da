"""`flashinfer` and `flashinfer_pdl`: the installed package's activations; the second overlaps launches."""

from torch.torch_version import TorchVersion

from gpubench._packages import require
from gpubench._problem import FILLED, Problem, Solution, Tensors, require_gpu

_OPS = ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul")
# Earlier releases may load a whole vector from where the second half starts, and fault.
_ANY_WIDTH_SINCE = "0.7.8"


def solve(problem: Problem, dependent: bool = False) -> Solution:
    flashinfer = require("flashinfer", "flashinfer-python")
    require_gpu(problem)
    if problem.op not in _OPS or problem.mode != "fwd" or not problem.packed:
        raise NotImplementedError(f"FlashInfer has only the packed forward of {', '.join(_OPS)}")
    kernel = getattr(flashinfer.activation, problem.op)
    takes_any_width = TorchVersion(flashinfer.__version__) >= _ANY_WIDTH_SINCE

    def call(inputs: Tensors, outputs: Tensors) -> object:
        x = inputs[0]
        if x.itemsize != 2 or not x.is_contiguous() or x.data_ptr() % 16 or outputs[0].data_ptr() % 16:
            raise NotImplementedError("FlashInfer needs a contiguous, aligned 16-bit tensor")
        if not takes_any_width and outputs[0].shape[-1] * x.itemsize % 16:
            raise NotImplementedError(
                f"before {_ANY_WIDTH_SINCE}, FlashInfer needs a width that is a multiple of 16 bytes"
            )
        kernel(x, out=outputs[0], enable_pdl=dependent)
        return FILLED

    return Solution(call, dependent_launch=dependent, details=lambda: {"flashinfer": flashinfer.__version__})
