"""Turns a PyTorch function into the source of a functor, which the kernel library's templates take.

`trace` records the function, `lowering` makes an expression `graph` of that, and `source` writes it as C++.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gpubench._formulas.graph import Node, lift, node
from gpubench._formulas.layout import Index
from gpubench._formulas.lowering import Lowering
from gpubench._formulas.refusals import Untraceable, isolated, watching_switches
from gpubench._formulas.row_kernel import RowKernel
from gpubench._formulas.source import statements, with_includes
from gpubench._formulas.trace import Symbol, Tracer, symbol

__all__ = ["RowKernel", "Untraceable", "activation_source"]

_OPERANDS = ("gate", "up", "dy")
_FUNCTOR = """struct Functor {{
  template <class Number>
  static GPUBENCH_INLINE float value(float gate, float up, Parameters) {{
    {}
  }}

  static GPUBENCH_INLINE Gradients gradients(float gate, float up, float dy, Parameters) {{
    {}
  }}
}};"""


def activation_source(
    function: Callable[..., Any],
    gated: bool,
    params: Mapping[str, Any],
    dtype: torch.dtype = torch.float32,
    shape: tuple[int, ...] = (1 << 20, 1 << 20),
) -> str:
    """The functor of function(gate, up, **params), or of function(gate, **params), on inputs of that dtype.

    Its slopes come from tracing autograd, so they are PyTorch's at kinks, and follow detach() and a custom
    autograd.Function. The formula must be the same for one element and for `shape`. Raises Untraceable.
    """
    leaves = [node("input", detail=name) for name in _OPERANDS]
    lowering = Lowering(lambda position, _index: leaves[position])

    def graph_of(tensor: Tensor | None) -> Node:
        return lowering.read(tensor.read(), Index(0)) if isinstance(tensor, Symbol) else lift(0)

    def trace(shape: tuple[int, ...], with_gradients: bool) -> list[Node]:
        gate, up, dy = (symbol(shape, dtype, position) for position in range(len(_OPERANDS)))
        # With a copy of what it saves, autograd also differentiates work in place.
        saving = torch.autograd.graph.saved_tensors_hooks(
            lambda saved: saved.detach().clone(), lambda saved: saved
        )
        with Tracer([dtype]), saving, watching_switches():
            operands = [tensor.requires_grad_(with_gradients).clone() for tensor in (gate, up)]
            result = function(*operands[: 1 + gated], **params)
            if not isinstance(result, Symbol) or result.shape != shape:
                raise Untraceable("an activation must return one tensor, with the shape of its arguments")
            gradients: tuple[Tensor | None, ...] = (None, None)
            if result.requires_grad:
                gradients = torch.autograd.grad(result * dy, (gate, up), allow_unused=True)
        return [graph_of(tensor) for tensor in (result, *gradients)]

    def write() -> str:
        results = trace((1, 1), with_gradients=True)
        if trace(shape, with_gradients=False)[0] is not results[0]:
            raise Untraceable(
                "the formula changes with its arguments' shape, their need of a gradient, or each call"
            )
        names = dict(zip(leaves, _OPERANDS, strict=True))
        forward, value = statements(results[:1], names, lowering.origins, "Number")
        backward, gradients = statements(results, names, lowering.origins, "Fp32")
        bodies = [*forward, f"return {value[0]};"], [*backward, f"return {{{', '.join(gradients)}}};"]
        return with_includes(_FUNCTOR.format(*map("\n    ".join, bodies)), "math/activation.h")

    return isolated(write)
