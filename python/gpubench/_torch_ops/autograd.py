"""The operators' autograd kernels.

torch.library.register_autograd would not do. It refuses an operator that mutates or has a tensor as a
keyword, loses the tangents of forward mode in silence, and takes longer over a call that needs no gradient.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

_BELOW_AUTOGRAD = _C._after_autograd_keyset
_BELOW_VERSIONING = _C._after_ADInplaceOrView_keyset


def _is_differentiated(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    if forward_ad._current_level >= 0:
        for name, value in (*enumerate(arguments), *options.items()):
            if isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None:
                raise NotImplementedError(
                    f"gpubench's operators have no forward mode, but argument {name} is dual"
                )
    return _C.is_grad_enabled() and _C._any_requires_grad(*arguments, **options)


def _node(op: Any, backward_op: Any | None) -> Any:
    """`backward_op` takes dy and then the op's arguments, and gives a gradient for each tensor of floats."""

    def forward(ctx: Any, keys: _C.DispatchKeySet, options: dict[str, Any], *inputs: Any) -> Any:
        # The options come again at the end, so that autograd sees a tensor among them.
        arguments = inputs[: len(inputs) - len(options)]
        if backward_op is not None:
            ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in arguments))
            ctx.constants = [None if isinstance(value, Tensor) else value for value in arguments]
            ctx.options = options
        with _C._AutoDispatchBelowAutograd():
            results = op.redispatch(keys & _BELOW_AUTOGRAD, *arguments, **options)
        # Autograd does not look into a list, so a double backward would give zeros.
        return tuple(results) if isinstance(results, list) else results

    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor | None, ...]:
        if backward_op is None:
            raise NotImplementedError(f"{op.name()} has no derivative")
        saved = ctx.saved_tensors
        arguments = (
            constant if tensor is None else tensor
            for tensor, constant in zip(saved, ctx.constants, strict=True)
        )
        gradients = iter(backward_op(*dy, *arguments, **ctx.options))
        of_arguments = (
            next(gradients) if tensor is not None and tensor.is_floating_point() else None for tensor in saved
        )
        return None, None, *of_arguments, *[None] * len(ctx.options)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(op.name().replace("::", "_").replace(".", "_"), (torch.autograd.Function,), methods)


def _register_functional(
    library: torch.library.Library, op: Any, backward_op: Any | None, separate: Any | None
) -> None:
    node, redispatch = _node(op, backward_op), op._handle.redispatch_boxed

    def kernel(keys: _C.DispatchKeySet, *arguments: Any, **options: Any) -> Any:
        if _is_differentiated(arguments, options):
            if separate is not None and not options.get("fuse"):
                return separate(*arguments, **options)
            return node.apply(keys, options, *arguments, *options.values())
        return redispatch(keys & _BELOW_AUTOGRAD, *arguments, **options)

    library.impl(op, kernel, "Autograd", with_keyset=True)


def _register_out_variant(library: torch.library.Library, op: Any) -> None:
    written = [argument.name for argument in op._schema.arguments if argument.is_write]

    def write(keys: _C.DispatchKeySet, *arguments: Any, **options: Any) -> None:
        torch.autograd.graph.increment_version(
            [options[name] for name in written if options[name] is not None]
        )
        op._handle.redispatch_boxed(keys & _BELOW_VERSIONING, *arguments, **options)

    def kernel(keys: _C.DispatchKeySet, *arguments: Any, **options: Any) -> None:
        if _is_differentiated(arguments, options):
            raise RuntimeError(f"{op.name()} records no gradient, but one of its tensors requires grad")
        write(keys, *arguments, **options)

    library.impl(op, kernel, "Autograd", with_keyset=True)
    library.impl(op, write, "ADInplaceOrView", with_keyset=True)  # Inference mode skips the first.


def register(
    library: torch.library.Library, op: Any, backward_op: Any | None, separate: Any | None = None
) -> None:
    """`separate` is the op in differentiable steps, which serves under autograd without fuse=True."""
    if op._schema.is_mutable:
        _register_out_variant(library, op)
    else:
        _register_functional(library, op, backward_op, separate)
