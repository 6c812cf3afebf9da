"""gpubench's fused kernels on torch tensors, on the current stream.

The last dimension must be contiguous, and the others must flatten to rows with one stride. Nothing is copied.
"""

from __future__ import annotations

import contextlib
import functools

import torch
from torch import Tensor

from gpubench._abi import KernelCall, Matrix, call_engine
from gpubench._tensors import call_beside


@functools.cache
def _describe(op: str) -> tuple[str, bool, dict[str, float]]:
    info = call_engine("describe_op", op)
    if info["family"] != "activation":
        raise ValueError(f"{info['name']} is not an elementwise activation")
    return info["name"], info["gated"], info["defaults"]


def _output_shape(x: Tensor, up: Tensor | None, gated: bool) -> tuple[int, ...]:
    if x.dim() == 0 or (gated and up is None and x.shape[-1] % 2):
        raise ValueError(f"x has shape {tuple(x.shape)}; a packed input needs an even last dimension")
    _require_like("up", up, x.shape, x)
    return (*x.shape[:-1], x.shape[-1] // 2) if gated and up is None else tuple(x.shape)


def _require_like(name: str, tensor: Tensor | None, shape: tuple[int, ...], x: Tensor) -> None:
    if tensor is not None and (tensor.shape, tensor.dtype, tensor.device) != (shape, x.dtype, x.device):
        raise ValueError(
            f"{name} is {tuple(tensor.shape)} {tensor.dtype} on {tensor.device}; "
            f"expected {tuple(shape)} {x.dtype} on {x.device}"
        )


def _matrix(name: str, tensor: Tensor) -> Matrix:
    with contextlib.suppress(RuntimeError):
        rows = tensor.view(-1, tensor.shape[-1])
        if rows.shape[1] == 1 or rows.stride(1) == 1:
            return Matrix(rows.data_ptr(), rows.stride(0))
    raise ValueError(
        f"{name} has strides {tensor.stride()}, which are not contiguous rows a fixed distance apart"
    )


def _launch(
    export: str, op: str, shape: tuple[int, ...], call: KernelCall, x: Tensor, **others: Tensor | None
) -> None:
    if x.device.type not in ("cuda", "cpu"):
        raise ValueError(f"{op} does not take {x.dtype} on {x.device}")
    if x.numel() == 0:
        return
    call.op = op.encode()
    call.rows, call.width = x.numel() // x.shape[-1], shape[-1]
    for name, tensor in (others | {"x": x}).items():
        if tensor is not None:
            setattr(call, name, _matrix(name, tensor))
    call_beside(x, export, call)


def _call_with(defaults: dict[str, float], params: dict[str, float], dependent: bool) -> KernelCall:
    if unknown := params.keys() - defaults.keys():
        raise ValueError(
            f"the op has no parameter {', '.join(unknown)}; it has {', '.join(defaults) or 'none'}"
        )
    return KernelCall(parameters=tuple((defaults | params).values()), dependent=dependent)


def forward(
    op: str,
    x: Tensor,
    up: Tensor | None = None,
    *,
    out: Tensor | None = None,
    dependent: bool = False,
    **params: float,
) -> Tensor:
    """An activation of `x`: packed as the op defines, or the gate if `up` is given."""
    name, gated, defaults = _describe(op)
    shape = _output_shape(x, up, gated)
    _require_like("out", out, shape, x)
    out = x.new_empty(shape) if out is None else out
    _launch("activation", name, shape, _call_with(defaults, params, dependent), x, up=up, out=out)
    return out


def backward(
    op: str, dy: Tensor, x: Tensor, up: Tensor | None = None, *, dependent: bool = False, **params: float
) -> tuple[Tensor, ...]:
    """The gradients of `x`, and of `up` if it is given."""
    name, gated, defaults = _describe(op)
    shape = _output_shape(x, up, gated)
    _require_like("dy", dy, shape, x)
    dx, dup = x.new_empty(x.shape), None if up is None else x.new_empty(x.shape)
    _launch(
        "activation", name, shape, _call_with(defaults, params, dependent), x, up=up, dy=dy, out=dx, dup=dup
    )
    return (dx,) if dup is None else (dx, dup)


def silu_and_mul_fp8(
    x: Tensor,
    up: Tensor | None = None,
    *,
    scale: Tensor | None = None,
    group: int | None = 128,
    dependent: bool = False,
) -> tuple[Tensor, Tensor]:
    """e4m3 codes and their scales: the given fp32 `scale`, or one for each `group` columns (None: a row)."""
    shape = _output_shape(x, up, True)
    out = x.new_empty(shape, dtype=torch.float8_e4m3fn)
    call = KernelCall(group=max(shape[-1], 1) if group is None else group, dependent=dependent)
    if scale is not None:
        if (scale.numel(), scale.dtype, scale.device) != (1, torch.float32, x.device):
            raise ValueError(f"scale must be one float32 value on {x.device}")
        _launch("quantize", "silu_and_mul_fp8", shape, call, x, up=up, out=out, fixed_scale=scale.view(1))
        return out, scale
    if call.group < 1:
        raise ValueError(f"group is {group}; it must be at least 1")
    scales = x.new_empty((*shape[:-1], -(-shape[-1] // call.group)), dtype=torch.float32)
    _launch("quantize", "silu_and_mul_fp8", shape, call, x, up=up, out=out, scales=scales)
    return out, scales


def clamp_position(x: Tensor, *, dependent: bool = False) -> Tensor:
    """max(x - 1, 0) of a contiguous int32 or int64 tensor."""
    if not x.is_contiguous():
        raise ValueError("x must be contiguous")
    out = torch.empty_like(x)
    _launch(
        "clamp", "clamp_position", (x.numel(),), KernelCall(dependent=dependent), x.view(-1), out=out.view(-1)
    )
    return out
