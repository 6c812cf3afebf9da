"""gpubench's ragged attention as functions. They call `torch.ops.gpubench`.

`q`, `k` and `v` are [total length, heads, head_dim], and `offsets` is int64.
`alpha` multiplies q·k, and is 1/√head_dim unless it is given.
"""

from __future__ import annotations

import torch
from torch import Tensor

import gpubench.ops  # noqa: F401
from gpubench._torch_ops import call_operator


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    max_length: int,
    position: Tensor | None = None,
    time: Tensor | None = None,
    timestamps: Tensor | None = None,
    alpha: float | None = None,
) -> Tensor:
    operator = torch.ops.gpubench.ragged_attention.default
    result: Tensor = call_operator(
        operator, q, k, v, offsets, max_length, position, time, timestamps, alpha=alpha
    )
    return result


def backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *,
    dy: Tensor,
    max_length: int,
    position: Tensor | None = None,
    time: Tensor | None = None,
    timestamps: Tensor | None = None,
    alpha: float | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `q`, `k` and `v`, then of `position` and `time` where they are given."""
    operator = torch.ops.gpubench.ragged_attention_backward.default
    return tuple(
        call_operator(operator, dy, q, k, v, offsets, max_length, position, time, timestamps, alpha=alpha)
    )
