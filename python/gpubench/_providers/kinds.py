"""The kinds of Python provider, and which of them a source names."""

from __future__ import annotations

import functools
from collections.abc import Callable

from gpubench._engine.problem import FILLED, Function, Problem, Solution, Tensors
from gpubench._formulas import RowKernel
from gpubench._providers import peers, pytorch
from gpubench._providers.extension_call import solve_extension
from gpubench._providers.functions import find_function, solve_with

EXTENSION_PREFIX = "extension "  # The engine's description of the sources follows, in JSON.


def _solve_fused(problem: Problem) -> Solution:
    """The engine has `fused` for the activations, and asks here for any other user's op."""
    if problem.mode != "fwd":
        raise NotImplementedError("it generates a backward pass only for a file that defines `activation`")
    reference = problem.eager(lambda function: function)
    kernel = RowKernel(lambda *inputs: problem.tensors_in(reference(inputs)), problem.inputs, contiguous=True)
    if [(x.shape, x.dtype) for x in kernel.outputs] != [(tuple(x.shape), x.dtype) for x in problem.outputs]:
        raise NotImplementedError("the reference gives other outputs when it is traced")

    def launch(inputs: Tensors, outputs: Tensors) -> object:
        kernel.launch([*inputs, *outputs])
        return FILLED

    return Solution(launch)


# These take any op. The others are kernels that exist only for built-in ops.
_GENERAL_ADAPTERS = {
    "fused": _solve_fused,
    "torch": pytorch.solve_eager,
    "torch_compile": pytorch.solve_compiled,
}
_ADAPTERS: dict[str, Callable[[Problem], Solution]] = {
    **_GENERAL_ADAPTERS,
    "triton": peers.solve_triton,
    "flashinfer": peers.solve_flashinfer,
    "flashinfer_pdl": functools.partial(peers.solve_flashinfer, dependent=True),
    "liger": peers.solve_liger,
    "vllm": peers.solve_vllm,
    "sglang": peers.solve_sglang,
    "sglang_pdl": functools.partial(peers.solve_sglang, dependent=True),
}
_ADAPTERS_WITH_EXPERTS = ("vllm", "sglang_pdl")


def solve(source: str | Function | Solution, problem: Problem) -> Solution:
    if isinstance(source, Solution):
        return source
    if not isinstance(source, str):
        return solve_with(source, problem)
    if source.startswith(EXTENSION_PREFIX):
        return solve_extension(source.removeprefix(EXTENSION_PREFIX), problem)
    if source not in _ADAPTERS:
        return solve_with(find_function(source), problem)
    if problem.family == "python" and source not in _GENERAL_ADAPTERS:
        raise NotImplementedError("it has only the built-in ops")
    if problem.routed and source not in (*_GENERAL_ADAPTERS, *_ADAPTERS_WITH_EXPERTS):
        raise NotImplementedError("it has no experts and no routing weight")
    return _ADAPTERS[source](problem)
