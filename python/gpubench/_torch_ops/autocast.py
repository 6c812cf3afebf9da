"""Under autocast, the operators convert operands whose dtypes they would otherwise refuse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_OPERANDS = ("x", "up", "q", "k", "v")
_CONVERTIBLE = (torch.bfloat16, torch.float16, torch.float32)
_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}

_Rule = Callable[[Sequence[Tensor], str], torch.dtype]


def _widest(operands: Sequence[Tensor], device: str) -> torch.dtype:
    return functools.reduce(torch.promote_types, (operand.dtype for operand in operands))


def _sixteen_bits(operands: Sequence[Tensor], device: str) -> torch.dtype:
    widest = _widest(operands, device)
    return widest if widest.itemsize == 2 else torch.get_autocast_dtype(device)


_RULES: dict[str, _Rule] = {"activation": _widest, "quantize": _sixteen_bits, "attention": _sixteen_bits}


def _kernel(op: Any, rule: _Rule, device: str) -> Callable[..., Any]:
    places = [place for place, argument in enumerate(op._schema.arguments) if argument.name in _OPERANDS]
    autocast_keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEYS[device]))

    def kernel(*arguments: Any, **options: Any) -> Any:
        operands = {
            place: value
            for place, value in enumerate(arguments)
            if place in places and value is not None and value.dtype in _CONVERTIBLE
        }
        dtype = rule(list(operands.values()), device) if operands else None
        with torch._C._ExcludeDispatchKeyGuard(autocast_keys):
            converted = list(arguments)
            for place, operand in operands.items():
                if operand.dtype != dtype:
                    converted[place] = operand.to(dtype)
            return op(*converted, **options)

    return kernel


def register(library: torch.library.Library, op: Any, family: str) -> None:
    """As with PyTorch's own operators, an out variant or a backward takes its tensors as they are."""
    if family in _RULES and not op._schema.is_mutable and op._schema.arguments[0].name != "dy":
        for device, key in _KEYS.items():
            library.impl(op, _kernel(op, _RULES[family], device), key)
