"""Registers the native kernels of src/app/bindings/torch as PyTorch operators, with their autocast rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.abi import call_engine
from gpubench._torch_ops import autograd, fakes, linear

_OPERANDS = ("x", "up", "q", "k", "v")
_CONVERTIBLE = (torch.bfloat16, torch.float16, torch.float32)
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}

_Rule = Callable[[Sequence[Tensor], str], torch.dtype]


def _widest(operands: Sequence[Tensor], device: str) -> torch.dtype:
    return functools.reduce(torch.promote_types, (operand.dtype for operand in operands))


def _sixteen_bits(operands: Sequence[Tensor], device: str) -> torch.dtype:
    widest = _widest(operands, device)
    return widest if widest.itemsize == 2 else torch.get_autocast_dtype(device)


def _as_products(operands: Sequence[Tensor], device: str) -> torch.dtype:
    return torch.get_autocast_dtype(device)


_AUTOCAST_RULES: dict[str, _Rule] = {
    "activation": _widest,
    "quantize": _sixteen_bits,
    "attention": _sixteen_bits,
    "linear": _as_products,
}


def _autocast_kernel(op: Any, rule: _Rule, device: str) -> Callable[..., Any]:
    names = linear.OPERANDS if rule is _as_products else _OPERANDS
    places = [place for place, argument in enumerate(op._schema.arguments) if argument.name in names]
    autocast_keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _AUTOCAST_KEYS[device]))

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


def _register_autocast(library: torch.library.Library, op: Any, family: str) -> None:
    """As with PyTorch's own operators, an out variant or a backward takes its tensors as they are."""
    if family in _AUTOCAST_RULES and not op._schema.is_mutable and op._schema.arguments[0].name != "dy":
        for device, key in _AUTOCAST_KEYS.items():
            library.impl(op, _autocast_kernel(op, _AUTOCAST_RULES[family], device), key)


# The kernels take any strides, so the compiler need not copy an input to restore them.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout)


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.gpubench, packet), overload or "default")


@functools.cache
def _native_kernels() -> tuple[dict[str, list[str]], torch.library.Library]:
    """The schemas of each family, and the library of the one private operator, which all linear ones call."""
    schemas = dict(call_engine("register_torch_kernels"))
    private = torch.library.Library("gpubench", "FRAGMENT")
    private.define(*schemas.pop("linear"))
    return schemas, private


# The cache also keeps the library alive, which would take its operators with it.
@functools.cache
def register_operators(*, of_formulas: bool = False) -> torch.library.Library:
    """Registers the built-in ops' operators, or else the few that take a user's functor."""
    library = torch.library.Library("gpubench", "FRAGMENT")
    for family, all_schemas in _native_kernels()[0].items():
        schemas = [schema for schema in all_schemas if ("str functor" in schema) == of_formulas]
        for schema in schemas:
            library.define(schema, tags=_TAGS)
        names = dict.fromkeys(schema.partition("(")[0] for schema in schemas)
        for name in names:
            op = _overload(name)
            backward_name = "{}_backward{}{}".format(*name.partition("."))
            backward = _overload(backward_name) if backward_name in names else None
            fakes.register(library, op, family)
            autograd.register(library, op, backward)
            _register_autocast(library, op, family)
    for schema in _native_kernels()[0]["activation"]:
        for op in linear.register(library, schema, _TAGS) if ("str functor" in schema) == of_formulas else ():
            _register_autocast(library, op, "linear")
    return library


def call_operator(op: Any, *arguments: Any, **options: Any) -> Any:
    """Raises ValueError for a bad argument. A native kernel cannot choose the type of its error."""
    try:
        return op(*arguments, **options)
    except RuntimeError as error:
        if str(error).startswith("bad argument to "):
            raise ValueError(str(error)) from None
        raise
