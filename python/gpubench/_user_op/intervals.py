"""Runs an elementwise function in fp64, with an interval round each step that holds every honest result.

An honest kernel may round any step to its dtype or keep it in fp32, and has the errors of fp32 arithmetic.
Each operator is run at the corners of its operands' intervals, so few need a rule of their own.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

_ULP = 2.0**-23  # of fp32
_NEGLIGIBLE = 1e-30

# An error in an operand of these is one in the result, which gets its own.
_ARITHMETIC = re.compile(r"add|r?sub|mul|div|neg|where|clone|_to_copy|copy|\w+_like")
# C's comparisons, fminf and fmaxf drop a NaN.
_COMPARES = re.compile(r"clamp|elu|max|min|where|threshold|hard|shrink|masked|sign|nan")
# These are accurate relative to their result. Any other may hide terms that cancel, as in 1 + erf(x).
_RELATIVE = re.compile(
    r"exp2?|pow|r?sqrt|reciprocal|abs|(clamp|relu|leaky|threshold|hardtanh|max|min|masked)\w*"
)
_TIMES_X = re.compile(r"gelu|silu|mish|hardswish")


class Bounded(Tensor):
    """`own` is what PyTorch computes, and `truth` the same in fp64. `low` and `high` are not yet rounded."""

    own: Tensor
    truth: Tensor
    low: Tensor
    high: Tensor
    compares: bool  # Some step on the way to it does.

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, own: Tensor, *_others: Tensor, compares: bool = False) -> Bounded:
        return Tensor._make_wrapper_subclass(cls, own.shape, dtype=own.dtype, device=own.device)

    def __init__(self, own: Tensor, truth: Tensor, low: Tensor, high: Tensor, compares: bool = False) -> None:
        self.own, self.truth, self.low, self.high, self.compares = own, truth, low, high, compares

    @staticmethod
    def of(value: Tensor, dtype: torch.dtype) -> Bounded:
        """An input that may be rounded to `dtype`."""
        truth = value.double()
        return Bounded(value.to(dtype, copy=True), truth, truth, truth)

    def ends(self, *, is_argument: bool) -> list[Tensor]:
        """The interval's ends as an operand. A function may first scale its argument, as exp does."""
        if not self.own.is_floating_point():
            return [self.low, self.high]
        own, low, high = self.own.double(), self.low, self.high
        if is_argument:
            low, high = _widened(low, high, self.truth.abs().mul_(_ULP))
        if self.dtype.itemsize < 4:
            low = torch.minimum(low, self.low.to(self.dtype))
            high = torch.maximum(high, self.high.to(self.dtype))
        return [torch.minimum(low, own), torch.maximum(high, own)]

    def error(self) -> Tensor:
        """How far off a result may be, beyond its last rounding. It is infinite if that cannot be said."""
        error = torch.maximum(self.high - self.truth, self.truth - self.low)
        if self.dtype.itemsize < 4:  # Steps in another order round other values.
            error.add_(self.truth.abs(), alpha=torch.finfo(self.dtype).eps / 2)
        is_rounded_truth = self.own == self.truth.to(self.dtype)
        error = torch.maximum(error, (self.own - self.truth).abs_().masked_fill_(is_rounded_truth, 0))
        return error.nan_to_num_(math.inf, math.inf)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        leaves, tree = tree_flatten((args, kwargs or {}))
        operands = [leaf for leaf in leaves if isinstance(leaf, Bounded)]
        name, writes = operator.overloadpacket.__name__.removesuffix("_"), operator._schema.is_mutable

        def call(values: Any, *, in_fp64: bool = True) -> Any:
            rest = iter(values)
            given = [next(rest) if isinstance(leaf, Bounded) else leaf for leaf in leaves]
            args, kwargs = tree_unflatten(list(map(_in_fp64, given)) if in_fp64 else given, tree)
            return operator(*([args[0].clone(), *args[1:]] if writes else args), **kwargs)

        own = call((item.own for item in operands), in_fp64=False)
        if not all(isinstance(leaf, Tensor) for leaf in tree_leaves(own)):
            return own
        truth = call(item.truth for item in operands)
        compares = any(item.compares for item in operands) or bool(
            _COMPARES.search(re.sub("[gs]elu", "", name))
        )
        if operator.is_view:
            sides = (call(getattr(item, side) for item in operands) for side in ("low", "high"))
            return tree_map(functools.partial(Bounded, compares=compares), own, truth, *sides)
        ends = [item.ends(is_argument=not _ARITHMETIC.fullmatch(name)) for item in operands]
        # The operands of `stack` and its like are many, and each result comes from one of them.
        corners = itertools.product(*ends) if len(ends) <= 4 else zip(*ends, strict=True)

        def bounded(own: Tensor, truth: Tensor, *others: Tensor) -> Bounded:
            # With a mask as an index, a corner may have another shape.
            alike = [other for other in others if other.shape == truth.shape]
            if own.dtype == torch.bool:  # PyTorch compares with a constant that it has rounded.
                alike.append(own)
            low, high = (functools.reduce(pick, alike, truth) for pick in (torch.minimum, torch.maximum))
            if truth.is_floating_point():
                low, high = _widened(low, high, _own_error(name, truth, operands))
                if name in ("sin", "cos", "tan", "div", "reciprocal") and args[-1] is operands[-1]:
                    missed = _between_ends(name, *ends[-1])
                    low, high = low - missed, high + missed
            return Bounded(own, truth, low, high, compares)

        result = tree_map(bounded, own, truth, *map(call, corners))
        if not writes:
            return result
        target = args[0]
        if not isinstance(target, Bounded):
            raise NotImplementedError("it writes into a tensor that is not made from its arguments")
        for side in ("own", "truth", "low", "high"):
            getattr(target, side).copy_(getattr(result, side))
        target.compares = compares
        return target


def _in_fp64(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else value
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


def _widened(low: Tensor, high: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
    error.nan_to_num_(0, 0, 0)
    return low - error, high + error


def _between_ends(name: str, low: Tensor, high: Tensor) -> Tensor:
    """How far a function may go beyond its values at the ends of its last operand, at a peak or a pole."""
    if name in ("sin", "cos"):
        return (high - low).square_().div_(8).clamp_(max=2)
    if name == "tan":
        return torch.where((low / math.pi).round_() == (high / math.pi).round_(), 0, math.inf)
    return torch.where((low < 0) & (high > 0), math.inf, 0)


def _own_error(name: str, result: Tensor, operands: list[Bounded]) -> Tensor:
    size = result.abs()
    error = size * (2 * _ULP)
    if name in ("add", "sub", "rsub") and operands[0].dtype.itemsize < 4:
        # Where terms cancel, another way to them has other roundings.
        largest = functools.reduce(torch.maximum, (item.truth.abs() for item in operands))
        return error.add_((largest - size).clamp_(min=0), alpha=3 * torch.finfo(operands[0].dtype).eps)
    if _ARITHMETIC.fullmatch(name):
        return error
    error.add_(size.clamp_(max=_NEGLIGIBLE))  # An approximation flushes to zero.
    if _RELATIVE.fullmatch(name) or any(item.shape != result.shape for item in operands):
        return error
    if name.endswith("_backward"):
        return error.addcmul_(operands[0].truth.abs(), operands[1].truth.abs().clamp_(min=1), value=4 * _ULP)
    return error.add_(operands[0].truth.abs() if _TIMES_X.fullmatch(name) else 1, alpha=4 * _ULP)
