"""Torch tensors over the engine's memory, and on its stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from gpubench._abi import call_engine
from gpubench._user_op.layout import Spec, span

MUCH_MEMORY = 1 << 32


@functools.cache
def _torch_names() -> dict[str, str]:
    names: dict[str, str] = call_engine("dtypes")
    return names


def torch_dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, _torch_names()[name], None)
    if not isinstance(dtype, torch.dtype):
        raise NotImplementedError(f"this PyTorch has no {_torch_names()[name]}")
    return dtype


def engine_dtype(dtype: torch.dtype) -> str:
    """The engine sees a dtype that only holds bits as an unsigned integer of its size."""
    ours = (name for name, theirs in _torch_names().items() if f"torch.{theirs}" == str(dtype))
    return next(ours, f"uint{8 * dtype.itemsize}")


def spec_from_json(json: dict[str, Any]) -> Spec:
    dtype = torch_dtype(json["dtype"])
    strides = json.get("strides") or torch.empty(json["shape"], device="meta").stride()
    return Spec(json["name"], dtype, tuple(json["shape"]), tuple(strides))


def spec_to_json(spec: Spec) -> dict[str, Any]:
    return vars(spec) | {"dtype": engine_dtype(spec.dtype)}


def device_of(json: dict[str, Any]) -> torch.device:
    if json["kind"] == "host":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise NotImplementedError(
            "this PyTorch has no CUDA; install a CUDA build, or name another with --python"
        )
    return torch.device("cuda", json["index"])


class _DeviceBytes:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


def view_of(address: int, spec: Spec, device: torch.device, slots: int = 0, slot_bytes: int = 0) -> Tensor:
    """With `slots`, the view has one more dimension at its front, which runs over that many."""
    shape, strides = spec.shape, spec.strides
    if slots:
        shape, strides = (slots, *shape), (slot_bytes // spec.dtype.itemsize, *strides)
    size = spec.dtype.itemsize * span(shape, strides)
    if size == 0:
        return torch.empty(shape, dtype=spec.dtype, device=device)
    if device.type == "cuda":
        memory = torch.as_tensor(_DeviceBytes(address, size), device=device)
    else:
        memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
    # It is detached, so that torch.compile sees a plain tensor and not a view of bytes.
    return memory.view(spec.dtype).as_strided(shape, strides).detach()


def return_idle_memory(*, only_if_short: bool) -> None:
    """Gives back what PyTorch has cached, if that is much. Taking it again costs time."""
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > MUCH_MEMORY:
        idle = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if not only_if_short or idle > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()


def on_stream(stream: int) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else contextlib.nullcontext()
