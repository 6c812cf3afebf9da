"""Torch tensors over the engine's memory, and on its stream."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import torch

from gpubench._engine import AttentionCall, DLTensor, KernelCall, ask

_CUDA = 2
_DTYPES = {
    (0, 32): torch.int32,
    (0, 64): torch.int64,
    (2, 16): torch.float16,
    (2, 32): torch.float32,
    (4, 16): torch.bfloat16,
    (10, 8): torch.float8_e4m3fn,
}


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def view_of(tensor: DLTensor) -> torch.Tensor:
    shape, strides = tensor.shape[: tensor.ndim], tensor.strides[: tensor.ndim]
    dtype = _DTYPES[tensor.code, tensor.bits]
    device = torch.device("cuda", tensor.device_id) if tensor.device_type == _CUDA else torch.device("cpu")
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device=device)
    size = dtype.itemsize * (
        1 + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
    )
    if device.type == "cuda":
        memory = torch.as_tensor(_DeviceBytes(tensor.data, size), device=device)
    else:
        memory = torch.frombuffer((ctypes.c_char * size).from_address(tensor.data), dtype=torch.uint8)
    # Detached, so that torch.compile sees a plain tensor and not a view of bytes.
    return memory.view(dtype).as_strided(shape, strides).detach()


def on_stream(stream: int | None) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else contextlib.nullcontext()


def call_beside(x: torch.Tensor, function: str, call: KernelCall | AttentionCall) -> None:
    """Runs one of the engine's kernel calls on the device of `x`, and on its current stream."""
    with torch.cuda.device(x.device) if x.is_cuda else contextlib.nullcontext():
        call.on_gpu, call.stream = x.is_cuda, torch.cuda.current_stream().cuda_stream if x.is_cuda else None
        ask(function, ctypes.byref(call))


def tensors_in(value: object) -> list[torch.Tensor]:
    values = value if isinstance(value, (tuple, list)) else [value]
    return [item for item in values if isinstance(item, torch.Tensor)]


def poison(tensor: torch.Tensor) -> None:
    tensor.detach().fill_(float("nan") if tensor.is_floating_point() else -1)
