"""The shapes of the operators' results, for the compiler and the meta device.

These check only what a shape depends on, and the devices. The native kernel checks the rest when it runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# By name, with the defaults filled in.
_Arguments = dict[str, Any]


def _activated(given: _Arguments) -> Tensor:
    x: Tensor = given["x"]
    if (up := given.get("up")) is not None:
        if (up.dim(), up.dtype) != (x.dim(), x.dtype):
            raise RuntimeError(f"up is {tuple(up.shape)} {up.dtype}; expected {tuple(x.shape)} {x.dtype}")
        for size, expected in zip(up.shape, x.shape, strict=True):
            torch._check(size == expected, lambda: "up must have the shape of x")
    elif "up" in given:
        even = x.dim() > 0 and x.shape[-1] % 2 == 0
        torch._check(even, lambda: "x is packed, so it needs an even last dimension")
        return x.new_empty((*x.shape[:-1], x.shape[-1] // 2))
    return x.new_empty(x.shape)


def _quantized(given: _Arguments) -> Tensor | tuple[Tensor, Tensor]:
    codes = torch.empty_like(_activated(given), dtype=torch.float8_e4m3fn)
    if "scale" in given:
        return codes
    *rows, width = codes.shape
    if (group := given["group"]) is not None and group < 1:
        raise RuntimeError(f"group is {group}; it must be at least 1")
    groups = torch.sym_min(width, 1) if group is None else (width + group - 1) // group
    return codes, codes.new_empty((*rows, groups), dtype=torch.float32)


_FORWARD: dict[str, Callable[[_Arguments], Any]] = {
    "activation": _activated,
    "quantize": _quantized,
    "clamp": lambda given: given["x"].new_empty(given["x"].shape),
    "attention": lambda given: given["q"].new_empty(given["q"].shape),
}


def register(library: torch.library.Library, op: Any, family: str) -> None:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}

    def fake(*arguments: Any, **options: Any) -> Any:
        given = defaults | dict(zip(defaults, arguments, strict=False)) | options
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        # One tensor on the meta device brings a call here, which must not return unwritten memory.
        if len({tensor.device for tensor in tensors.values()}) > 1:
            places = ", ".join(f"{name} on {tensor.device}" for name, tensor in tensors.items())
            raise RuntimeError(f"{op.name()} needs its tensors on one device, but has {places}")
        if tensors.pop("dy", None) is not None:
            return [
                tensor.new_empty(tensor.shape) for tensor in tensors.values() if tensor.is_floating_point()
            ]
        if "dy" in given:
            raise RuntimeError("dy is None; expected a tensor")
        results = _FORWARD[family](given)
        return None if op._schema.is_mutable else results

    torch.library.register_fake(op, fake, lib=library)
