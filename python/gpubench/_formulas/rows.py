"""Traces a function that works row by row, and finds the loads, reductions and stores of one column."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpubench._formulas.graph import Node, in_order, node
from gpubench._formulas.layout import Index, Layout, Misfit, Modes, coalesced
from gpubench._formulas.lowering import MOST_PIECES, Lowering
from gpubench._formulas.refusals import Origin
from gpubench._formulas.trace import Read, Reduction, Symbol, Tracer, Write, symbol

MOST_MODES = 4  # of an Access in kernels/rows/rows.h
_REDUCTIONS = {"sum": "+", "amax": "maximum", "amin": "minimum"}


def _mean(
    x: Tensor, dim: Any = None, keepdim: bool = False, correction: float = 0, dtype: Any = None
) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // max(total.numel(), 1) - correction)


def _var(x: Tensor, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return _mean((x - _mean(x, dim, True)).square(), dim, keepdim, 1 if correction is None else correction)


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    size = x.to(dtype or x.dtype).abs()
    if math.isinf(order):
        return (size.amax if order > 0 else size.amin)(dim or (), keepdim)
    return size.pow(order).sum(dim, keepdim).pow(1 / order)


def _logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    top = x.amax(dim, True).nan_to_num(math.nan, 0, 0)
    total = (x - top).exp().sum(dim, keepdim).log()
    return total + top.view(total.shape)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> tuple[Tensor, ...]:
    dims = list(range(-len(shape), 0))
    mean, scale = _mean(x, dims, True), (_var(x, dims, 0, True) + eps).rsqrt()
    y = (x - mean) * scale * (1 if weight is None else weight) + (0 if bias is None else bias)
    return y.to(x.dtype), mean, scale


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> tuple[Tensor, ...]:
    batch, channels, places, groups, eps = sizes
    y, mean, scale = _layer_norm(x.reshape(batch, groups, -1), [channels * places // groups], None, None, eps)
    y = y.view(batch, channels, places) * (1 if weight is None else weight.view(-1, 1))
    y = y + (0 if bias is None else bias.view(-1, 1))
    return y.view(x.shape).to(x.dtype), mean.squeeze(-1), scale.squeeze(-1)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape, dtype = list(tensors[0].shape), tensors[0].dtype
    shape[dim] = sum(tensor.shape[dim] for tensor in tensors)
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    whole = torch.empty(shape, dtype=dtype)
    for part, tensor in zip(
        whole.split([tensor.shape[dim] for tensor in tensors], dim), tensors, strict=True
    ):
        part.copy_(tensor)
    return whole


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    pairs = list(zip(counts, [1] * (len(counts) - x.ndim) + list(x.shape), strict=True))
    copies = x.reshape([n for _, size in pairs for n in (1, size)]).expand(
        [n for pair in pairs for n in pair]
    )
    return copies.clone().view(list(map(math.prod, pairs)))


# Operators that are traced as the simpler ones that they consist of.
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    "var_mean": lambda x, dim=None, **kwargs: (
        _var(x, dim, **kwargs),
        _mean(x, dim, kwargs.get("keepdim", False)),
    ),
    "linalg_vector_norm": _norm,
    "logsumexp": _logsumexp,
    "_softmax": lambda x, dim, _: (power := (x - x.amax(dim, True)).exp()) * (1 / power.sum(dim, True)),
    "_log_softmax": lambda x, dim, _: (moved := x - x.amax(dim, True)) - moved.exp().sum(dim, True).log(),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "glu": lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    "aminmax": lambda x, dim=(), keepdim=False: (x.amin(dim, keepdim), x.amax(dim, keepdim)),
    "repeat": _repeat,
    "cat": _cat,
    "stack": lambda tensors, dim=0: _cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
}


class RowTracer(Tracer):
    scope = "is not among the operators that gpubench can fuse row by row"

    def __init__(self, dtypes: Sequence[torch.dtype]) -> None:
        super().__init__(dtypes)
        self.reduced_shapes: list[Sequence[int]] = []

    def operator(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], target: Symbol | None) -> Any:
        if target is not None or name == "as_strided":
            return super().operator(func, name, args, kwargs, target)
        if func.is_view:
            return self.view(func, args, kwargs)
        if name in _COMPOSITES:
            with self:
                return _COMPOSITES[name](*args, **kwargs)
        if name in ("max", "min"):
            values, origin = self._reduce(f"a{name}", *args), self.origin

            def refuse() -> Node:
                raise origin.refusal("gives positions, which a generated kernel does not")

            return (values, self.write(symbol(values.shape, torch.int64), refuse, [])) if args[1:] else values
        if name in _REDUCTIONS:
            return self._reduce(name, *args, **kwargs)
        return super().operator(func, name, args, kwargs, target)

    def _reduce(
        self, name: str, x: Symbol, dim: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> Symbol:
        asked = [dim] if isinstance(dim, int) else dim or range(x.ndim)
        dims = [d for d in range(x.ndim) if d in asked or d - x.ndim in asked]
        if x.ndim > 1 and 0 in dims:
            raise self.origin.refusal("reduces across rows")
        if not (dtype or x.dtype).is_floating_point or not all(x.shape[d] for d in dims):
            raise self.origin.refusal("reduces integers, or nothing")
        order = [d for d in range(x.ndim) if d not in dims] + dims
        shape = [1 if d in dims else size for d, size in enumerate(x.shape) if keepdim or d not in dims]
        result, size = symbol(shape, dtype or x.dtype), math.prod(x.shape[d] for d in dims)
        reduction = Reduction(_REDUCTIONS[name], x.read(lambda meta: meta.permute(order)), size)
        result.place.contents = Write(Layout.of(result.meta), reduction, None, self.origin)
        self.reduced_shapes.append(x.shape)
        return result


@dataclass(frozen=True)
class Access:
    tensor: int  # its position among the inputs and then the outputs
    index: Index

    @property
    def step(self) -> int:
        """From one column to the next."""
        return self.index.columns[-1][1] if self.index.columns else 0


@dataclass(frozen=True)
class Target:
    """A part of a tensor that the kernel must fill."""

    tensor: int
    layout: Layout
    values: Read

    @property
    def numel(self) -> int:
        return math.prod(size for size, _ in self.layout.modes)


@dataclass(frozen=True)
class Plan:
    rows: int
    width: int
    stores: dict[Access, Node]  # The detail of each "input" node in these graphs is an Access too.
    origins: dict[Node, Origin]


def plan_rows(
    targets: Sequence[Target], shapes: Sequence[Sequence[int]], reduced: Sequence[Sequence[int]]
) -> Plan:
    """Takes the first choice of rows and columns on which all the targets can be computed column by column.

    `shapes` are those of the targets' tensors, and `reduced` those of the tensors that were reduced.
    """
    widest = max([*(target.numel for target in targets), *map(math.prod, reduced)])
    blamed = None
    for rows in _row_counts([*shapes, *reduced], is_flat=not reduced):
        for pieces in range(1, MOST_PIECES + 1):
            if widest % (rows * pieces) == 0 and all(target.numel % rows == 0 for target in targets):
                lowering = Lowering(_load)
                try:
                    return _plan(lowering, targets, rows, widest // (rows * pieces))
                except Misfit:
                    blamed = blamed or lowering.blamed
    if blamed is None:
        last = targets[-1].values.contents
        raise (last.origin if isinstance(last, Write) else Origin("it")).refusal(
            "gives a result with rows of its own"
        )
    raise blamed.refusal("mixes rows, or moves elements within a row in a way that a generated kernel cannot")


def _row_counts(shapes: Sequence[Sequence[int]], is_flat: bool) -> Iterator[int]:
    shape = max(shapes, key=math.prod)
    if is_flat and shape and (len(shape) == 1 or shape[-1] % 8):
        yield math.prod(shape) // math.gcd(
            math.prod(shape), 512
        )  # Rows of its own choosing may align better.
    yield from dict.fromkeys(math.prod(shape[:end]) for end in range(len(shape) - 1, 0, -1))
    yield from [1] if len(shape) < 2 else []
    # These serve if a view has joined the rows of the widest tensor.
    yield from {other[0] for other in shapes if len(other) > 1 and other[0] > 1} - {*shape[:1]}


def _load(tensor: int, index: Index) -> Node:
    if max(len(index.rows), len(index.columns)) > MOST_MODES:
        raise Misfit
    return node("input", detail=Access(tensor, index))


def _plan(lowering: Lowering, targets: Sequence[Target], rows: int, width: int) -> Plan:
    stores: dict[Access, Node] = {}
    for target in targets:
        length = target.numel // rows

        def piece(
            offset: int, columns: Modes, target: Target = target, length: int = length
        ) -> tuple[Access, Node]:
            index = Index(offset, coalesced([(rows, length)]), columns)
            value = lowering.read(target.values, index)
            return _load(target.tensor, target.layout.to_storage(index)).detail, value

        if length >= width:
            stores.update(lowering.in_pieces(length, width, piece))
            continue
        # A narrower target, such as the scales, has one element for each group of columns.
        access, value = piece(0, coalesced([(length, 1), (width // length, 0)]))
        if width % length or (length > 1 and all(item.op != "reduction" for item in in_order([value]))):
            raise Misfit
        stores[access] = value
    loads = [item.detail for item in in_order(stores.values()) if item.op == "input"]
    for load, store in itertools.product(loads, stores):
        # Work in place is safe if no thread reads what another writes.
        modes = (*store.index.rows, *store.index.columns)
        is_own = load == store and all(stride for _, stride in modes)
        if (
            load.tensor == store.tensor
            and not is_own
            and Layout(store.index.offset, modes).from_storage(load.index)
        ):
            lowering.blamed = lowering.origins.get(stores[store], lowering.blamed)
            raise Misfit
    return Plan(rows, width, stores, lowering.origins)
