"""ragged_attention in plain PyTorch: pad to [B, H, N, D], attend, and drop the padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._problem import Function, Problem, Tensors


def _lookup(weights: Tensor, indices: Tensor) -> Tensor:
    # Its backward adds atomically; that of plain indexing would sort.
    return weights.index_select(0, indices.flatten()).view(indices.shape)


def _bias(kind: str, tables: tuple[Tensor, ...], places: Tensor) -> Tensor:
    terms = []
    if kind != "time":
        terms.append(_lookup(tables[0], places - places[:, None] + len(places) - 1))
    if kind != "position":
        weights, stamps = tables[-2:]
        elapsed = (stamps[:, None, 1:, None] - stamps[:, None, None, :-1]).clamp(min=0)
        terms.append(_lookup(weights, (elapsed.double() / 60).sqrt().long().clamp(max=len(weights) - 1)))
    return sum(terms[1:], terms[0])


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *tables: Tensor,
    max_length: int,
    bias: str,
    alpha: float,
) -> Tensor:
    total, heads, width = q.shape
    count = len(offsets) - 1
    tokens, places = (torch.arange(end, device=q.device) for end in (total, max_length))
    sequences = torch.bucketize(tokens, offsets, right=True) - 1
    rows = sequences * max_length + tokens - offsets[sequences]

    def padded(x: Tensor) -> Tensor:
        spread = x.new_zeros(count * max_length, heads, width).index_copy(0, rows, x)
        return spread.view(count, max_length, heads, width).transpose(1, 2)

    scores = padded(q) @ padded(k).transpose(2, 3) * alpha
    if tables:
        scores = scores + _bias(bias, tables, places).to(q.dtype)
    weights = torch.where(places <= places[:, None], functional.silu(scores) / max_length, 0)
    return (weights @ padded(v)).transpose(1, 2).flatten(0, 1).index_select(0, rows)


class AttentionProblem(Problem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.keywords["max_length"] = self.shape[2]
        self.keywords.setdefault("alpha", self.params["head_dim"] ** -0.5)

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        options = {name: self.keywords[name] for name in ("max_length", "bias", "alpha")}
        return wrap(lambda inputs: _attention(*inputs, **options))


PROBLEM = AttentionProblem
