"""Tensors' layouts and bits for any dtype, and views of the engine's memory."""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from gpubench._engine.abi import engine_table

_ALIGNMENT = 512
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Spec:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    in_place: bool = False
    partly_specified: bool = False

    @staticmethod
    def of(name: str, tensor: Tensor) -> Spec:
        return Spec(name, tensor.dtype, tuple(tensor.shape), tensor.stride(), _misalignment(tensor))

    @staticmethod
    def contiguous(name: str, tensor: Tensor) -> Spec:
        shape = tuple(tensor.shape)
        strides = tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))
        return Spec(name, tensor.dtype, shape, strides)

    @property
    def distinct_bytes(self) -> int:
        sizes = [size for size, stride in zip(self.shape, self.strides, strict=True) if stride]
        return min(math.prod(sizes), span(self.shape, self.strides)) * self.dtype.itemsize


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from the first to the last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def _misalignment(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) % (_ALIGNMENT // tensor.element_size()) if tensor.numel() else 0


def storage_bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def bytes_of(tensor: Tensor) -> Tensor:
    """The bytes from the first element to the last."""
    start = int(tensor.storage_offset()) * tensor.element_size()
    return storage_bytes(tensor)[start : start + span(tensor.shape, tensor.stride()) * tensor.element_size()]


def fills_storage(tensor: Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and not tensor.storage_offset()


def copy_of(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """A copy in a storage of its own, with the same strides and misalignment."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    is_plain = type(tensor) is Tensor and tensor.is_floating_point() and tensor.itemsize > 1
    if is_plain and device in (None, tensor.device) and tensor.is_contiguous() and fills_storage(tensor):
        return tensor.clone()
    source, offset = bytes_of(tensor), _misalignment(tensor)
    start = offset * tensor.element_size()
    memory = torch.empty(start + source.numel(), dtype=torch.uint8, device=device or tensor.device)
    memory[start:] = source
    copy = torch.empty(0, dtype=tensor.dtype, device=memory.device)
    return copy.set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())


def unexpanded(tensor: Tensor) -> Tensor:
    """A view in which each expanded dimension has one element."""
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.as_strided([size if stride else min(size, 1) for size, stride in dims], tensor.stride())


def bits_of(tensor: Tensor) -> Tensor:
    """A view as integers, which have every operation. A complex number becomes two of them."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.detach().resolve_neg().view(_INTEGERS[tensor.element_size()])


def same_bits(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and torch.equal(bits_of(first), bits_of(second))


def is_dense(tensor: Tensor) -> bool:
    is_strided = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_strided and not (tensor.is_meta or tensor._is_zerotensor())


def dense_tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and is_dense(leaf)]


_LARGE_CACHE_BYTES = 1 << 32


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, engine_table("dtypes")[name])
    return dtype


def engine_dtype(dtype: torch.dtype) -> str:
    """The engine sees a dtype that only holds bits as an unsigned integer of its size."""
    ours = (name for name, theirs in engine_table("dtypes").items() if f"torch.{theirs}" == str(dtype))
    return next(ours, f"uint{8 * dtype.itemsize}")


def spec_from_json(described: dict[str, Any]) -> Spec:
    dtype = torch_dtype(described["dtype"])
    strides = described.get("strides") or torch.empty(described["shape"], device="meta").stride()
    return Spec(described["name"], dtype, tuple(described["shape"]), tuple(strides))


def spec_to_json(spec: Spec) -> dict[str, Any]:
    return vars(spec) | {"dtype": engine_dtype(spec.dtype)}


def device_of(described: dict[str, Any]) -> torch.device:
    if described["kind"] == "host":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise NotImplementedError(
            "this PyTorch has no CUDA; install a CUDA build, or name another with --python"
        )
    return torch.device("cuda", described["index"])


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


def has_large_cache() -> bool:
    """It avoids torch.cuda.memory_reserved(), which sorts every statistic of the allocator."""
    reserved = torch.cuda.memory_stats_as_nested_dict().get("reserved_bytes")
    return bool(reserved and reserved["all"]["current"] > _LARGE_CACHE_BYTES)


def return_idle_memory(*, only_if_short: bool) -> None:
    """Empties PyTorch's cache of GPU memory, but only if it is large, since allocating again costs time."""
    if has_large_cache():
        idle = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if (idle > _LARGE_CACHE_BYTES and not only_if_short) or idle > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()


def on_stream(stream: int) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else contextlib.nullcontext()
