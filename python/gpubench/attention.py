"""gpubench's ragged attention on torch tensors, on the current stream.

`q`, `k` and `v` are [total length, heads, head_dim], and `offsets` is int64. Nothing is copied.
`alpha` multiplies q·k, and is 1/√head_dim unless it is given.
"""

from __future__ import annotations

import torch
from torch import Tensor

from gpubench._abi import AttentionCall, Heads
from gpubench._tensors import call_beside

_DTYPES = (torch.bfloat16, torch.float16)


def _address(
    name: str, table: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype, q: Tensor
) -> int | None:
    if table is None:
        return None
    if (table.shape, table.dtype, table.device) != (shape, dtype, q.device) or not table.is_contiguous():
        raise ValueError(f"{name} must be a contiguous {shape} {dtype} tensor on {q.device}")
    return table.data_ptr()


def _launch(
    tensors: dict[str, Tensor],
    offsets: Tensor,
    max_length: int,
    tables: dict[str, Tensor | None],
    alpha: float | None,
) -> None:
    q = tensors["q"]
    if q.dim() != 3 or q.dtype not in _DTYPES or q.device.type not in ("cuda", "cpu"):
        raise ValueError(
            f"q is {tuple(q.shape)} {q.dtype} on {q.device}; expected 3 dimensions of 16-bit floats"
        )
    sequences = max(offsets.numel() - 1, 0)
    times = 1 if tables["time"] is None else tables["time"].numel()
    call = AttentionCall(b"ragged_attention", None, sequences, len(q), max_length, *q.shape[1:], times - 1)
    for name, tensor in tensors.items():
        like_q = (tensor.shape, tensor.dtype, tensor.device) == (q.shape, q.dtype, q.device)
        if not like_q or tensor.stride(2) != 1:
            raise ValueError(f"{name} must have the shape, dtype and device of q, and contiguous heads")
        setattr(call, name, Heads(tensor.data_ptr(), *tensor.stride()[:2]))
    call.offsets = _address("offsets", offsets, (sequences + 1,), torch.int64, q)
    call.timestamps = _address(
        "timestamps", tables.pop("timestamps"), (sequences, max_length + 1), torch.int64, q
    )
    for name, table in tables.items():
        size = times if name.endswith("time") else 2 * max_length - 1
        setattr(call, name, _address(name, table, (size,), torch.float32, q))
    if alpha is not None and not 1e-6 <= alpha <= 1e3:
        raise ValueError(f"alpha is {alpha}; it must be from 1e-6 to 1e3")
    call.alpha = alpha or 0
    call.backward = "dy" in tensors
    call_beside(q, "attention", call)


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
    out = q.new_empty(q.shape)
    tables = {"position": position, "time": time, "timestamps": timestamps}
    _launch({"q": q, "k": k, "v": v, "out": out}, offsets, max_length, tables, alpha)
    return out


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
    tables = {"position": position, "time": time}
    gradients = {name: q.new_empty(q.shape) for name in ("dq", "dk", "dv")}
    of_tables = {f"d{name}": torch.empty_like(table) for name, table in tables.items() if table is not None}
    tensors = {"q": q, "k": k, "v": v, "dy": dy, **gradients}
    _launch(tensors, offsets, max_length, {**tables, **of_tables, "timestamps": timestamps}, alpha)
    return (*gradients.values(), *of_tables.values())
