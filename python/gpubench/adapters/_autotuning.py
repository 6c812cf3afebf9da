"""Keeps the host's speed out of an autotuner's choice.

Inductor and Triton put events round one launch. If the host launches more slowly than the kernel runs, they
time the host, and choose at random.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

_DELAY_CYCLES = 600_000  # about 300 µs


def after_delay(launch: Callable[[], Any]) -> Callable[[], None]:
    """The card spins while the host enqueues the launch. That adds the same time to every candidate."""

    def delayed() -> None:
        torch.cuda._sleep(_DELAY_CYCLES)
        launch()

    return delayed


@contextlib.contextmanager
def steady_inductor() -> Iterator[None]:
    """Only for its choice of a launch shape; its other measurements are compared as ratios."""
    from torch._inductor.runtime import triton_heuristics

    original = getattr(triton_heuristics, "benchmarker", None)
    if original is None:  # before PyTorch 2.5
        yield
        return
    steady = copy.copy(original)
    steady.benchmark_gpu = lambda launch, **options: original.benchmark_gpu(after_delay(launch), **options)
    with mock.patch.object(triton_heuristics, "benchmarker", steady):
        yield
