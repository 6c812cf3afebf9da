"""The providers `torch` and `torch_compile`, and the settings that make compiled timings fair."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from gpubench._engine.problem import Function, Problem, Solution


def solve_eager(
    problem: Problem, wrap: Callable[[Function], Function] = lambda function: function
) -> Solution:
    function = problem.eager(wrap)
    return Solution(
        lambda inputs, _outputs: function(inputs),
        forward_only=True,
        details=lambda: {"torch": str(torch.__version__)},
    )


def solve_compiled(problem: Problem) -> Solution:
    options: dict[str, Any] = {"max_autotune_pointwise": problem.on_gpu}
    # Our own functions must compile whole. A user's reference may have breaks, as it would in a model.
    whole = problem.family != "python" and problem.formula is None
    return solve_eager(
        problem, functools.partial(torch.compile, fullgraph=whole, dynamic=False, options=options)
    )


# Inductor and Triton put events round one launch. If the host launches more slowly than the kernel runs, they
# time the host, and choose at random. So the card is kept busy while the host enqueues the launch.
_DELAY_CYCLES = 600_000  # about 300 µs


def after_delay(launch: Callable[[], Any]) -> Callable[[], None]:
    """The card spins while the host enqueues the launch. That adds the same time to every candidate."""

    def delayed() -> None:
        torch.cuda._sleep(_DELAY_CYCLES)
        launch()

    return delayed


@contextlib.contextmanager
def steady_inductor() -> Iterator[None]:
    """Delays the launches by which Inductor chooses a launch shape. Its other timings are compared as ratios.

    It is patched, because none of its settings serves in PyTorch 2.11 or 2.13:
    - Both values of `use_experimental_benchmarker` put events round one launch.
    - Timing in a CUDA graph applies to the choice of an algorithm, and not to that of a launch shape.
    - `profile_bandwidth_with_do_bench_using_profiling` changes a report that is made after the choice.
    - `use_torch_profiler_benchmarker` does read the card's own times, but 2.11 lacks it. It is also read only
      once, on import, so it would change all of a user's tuning for good. And it needs CUPTI, as we do.
    """
    triton_heuristics = importlib.import_module("torch._inductor.runtime.triton_heuristics")
    original = triton_heuristics.benchmarker
    steady = copy.copy(original)
    steady.benchmark_gpu = lambda launch, **options: original.benchmark_gpu(after_delay(launch), **options)
    with mock.patch.object(triton_heuristics, "benchmarker", steady):
        yield


@contextlib.contextmanager
def compiling_every_shape() -> Iterator[None]:
    """By default torch.compile silently turns dynamic at a second shape, and eager after a few."""
    settings = {
        "cache_size_limit": 1 << 30,
        "accumulated_cache_size_limit": 1 << 30,
        "automatic_dynamic_shapes": False,
        "suppress_errors": False,
    }
    # A donated buffer would forbid a second backward pass through one graph.
    with (
        importlib.import_module("torch._dynamo.config").patch(**settings),
        importlib.import_module("torch._functorch.config").patch(donated_buffer=False),
        steady_inductor(),
    ):
        yield
