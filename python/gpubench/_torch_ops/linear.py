"""The operators `linear_<gated op>`: one kernel where that is faster, else a product and the activation."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._torch_ops import autograd

OPERANDS = ("x", "weight", "up_weight", "bias", "up_bias")
_SCALE_CHOICES = {"scale_type": ("fp32", "ue8m0"), "scale_layout": ("rows", "columns")}


def _products(
    x: Tensor,
    weight: Tensor,
    up_weight: Tensor | None = None,
    bias: Tensor | None = None,
    up_bias: Tensor | None = None,
) -> list[Tensor]:
    gate = functional.linear(x, weight, bias)
    if up_weight is None and up_bias is not None:
        raise RuntimeError("up_bias needs up_weight")
    return [gate] if up_weight is None else [gate, functional.linear(x, up_weight, up_bias)]


class _Linear:
    """Its methods take the operator's arguments. The dispatcher leaves out those at their defaults."""

    def __init__(self, activation: str, is_quantized: bool) -> None:
        self._name, self._is_quantized = activation, is_quantized
        self._activation = getattr(torch.ops.gpubench, activation + "_fp8" * is_quantized).default
        arguments = self._activation._schema.arguments
        self._defaults = {item.name: item.default_value for item in arguments if str(item.type) == "float"}

    def separate(self, *tensors: Any, fuse: bool | None = None, **options: Any) -> Any:
        return self._activation(*_products(*tensors), **options)

    def forward(self, *tensors: Any, fuse: bool | None = None, **options: Any) -> Any:
        choices = _SCALE_CHOICES.items() if self._is_quantized else ()
        for name, valid in choices:
            if options.get(name, valid[0]) not in valid:
                raise RuntimeError(f"{name} is {options[name]!r}; expected {' or '.join(valid)}")
        results = fuse is not False and torch.ops.gpubench._fused_linear.default(
            *(*tensors, None, None, None)[:5],
            options.get("functor", self._name),
            fuse is True,
            options.get("dependent", False),
            self._is_quantized,
            options.get("scale_type") == "ue8m0",
            options.get("scale_layout") == "columns",
            *(options.get(name, default) for name, default in self._defaults.items()),
        )
        if not results:
            return self.separate(*tensors, **options)
        return tuple(results) if self._is_quantized else results[0]

    def backward(self, dy: Tensor, *tensors: Any, fuse: bool | None = None, **options: Any) -> list[Tensor]:
        """Computes gate and up again, since the kernel never wrote them."""
        x, weights, biases = tensors[0], tensors[1:3], (*tensors[3:], None, None)
        gradients = getattr(torch.ops.gpubench, self._name + "_backward")(dy, *_products(*tensors), **options)
        matrices = [gradient.reshape(-1, gradient.shape[-1]) for gradient in gradients]
        dx = functools.reduce(torch.add, map(torch.matmul, gradients, weights))
        dweights = [matrix.T @ x.reshape(-1, x.shape[-1]) for matrix in matrices]
        return [
            dx,
            *dweights,
            *(matrix.sum(0) for matrix, bias in zip(matrices, biases, strict=False) if bias is not None),
        ]


def register(library: torch.library.Library, schema: str, tags: tuple[torch.Tag, ...]) -> list[Any]:
    """Defines and gives the plain and the fp8 operator for this schema, if it is a gated activation's."""
    if not (match := re.fullmatch(r"(\w+)\(Tensor x, Tensor\? up=None, \*, (.*)\) -> Tensor", schema)):
        return []
    activation, keywords = match.groups()
    tensors = "Tensor x, Tensor weight, Tensor? up_weight=None, Tensor? bias=None, Tensor? up_bias=None"
    scales = "".join(f", str {name}='{valid[0]}'" for name, valid in _SCALE_CHOICES.items())
    ops = []
    for is_quantized, ending in enumerate((") -> Tensor", f"{scales}) -> (Tensor, Tensor)")):
        name = f"linear_{activation}{'_fp8' * is_quantized}"
        library.define(f"{name}({tensors}, *, bool? fuse=None, {keywords}{ending}", tags=tags)
        op, linear = getattr(torch.ops.gpubench, name).default, _Linear(activation, bool(is_quantized))
        library.impl(op, linear.forward, "CompositeExplicitAutograd")
        torch.library.register_fake(op, linear.separate, lib=library)
        # The backward needs gate and up, and to write them costs less than to compute them again.
        if is_quantized:
            autograd.register(library, op, None)
        else:
            autograd.register(library, op, linear.backward, separate=linear.separate)
        ops.append(op)
    return ops
