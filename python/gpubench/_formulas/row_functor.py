"""Writes the functor of kernels/rows/rows.h for a plan, and chooses how threads share its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gpubench._engine.tensors import engine_dtype
from gpubench._formulas.graph import Node, in_order
from gpubench._formulas.layout import Modes
from gpubench._formulas.refusals import Untraceable
from gpubench._formulas.rows import Access, Plan
from gpubench._formulas.source import statements, with_includes
from gpubench._formulas.trace import FORMATS

VECTOR_BYTES = 16
_WARP, _MOST_THREADS = 32, 1024
_THREADS = 128  # of a block whose segments need fewer
_BYTES_IN_FLIGHT = 32  # for each thread
_MOST_HELD_BYTES = 128  # of a thread's loads
_COMPUTE = """static GPUBENCH_INLINE void compute(int stage, const float* in, const float* total, float* kept,
                                      float* term, float* out) {"""


class Shape(NamedTuple):
    """In the words of rows.h."""

    segment: int
    pack: int
    packs: int
    lanes: int

    @property
    def threads(self) -> int:
        return max(_THREADS // self.lanes, 1) * self.lanes


def _choose_shape(plan: Plan, sizes: Sequence[int]) -> Shape:
    """The rules were chosen on an H200. They ignore the number of rows, so a row's result does too."""
    nodes = in_order(plan.stores.values())
    loads = [item.detail for item in nodes if item.op == "input"]
    groups = [item.detail[1] for item in nodes if item.op == "reduction"]
    runs = [access.index.columns[-1][0] for access in (*loads, *plan.stores) if access.index.columns]
    read, written = (
        [sizes[item.tensor] for item in side if item.step and all(stride for _, stride in item.index.rows)]
        for side in (loads, plan.stores)
    )
    # One 16-bit input to codes leaves little time for arithmetic, and a longer pack needs fewer shuffles.
    widest = 1 if (read, written) == ([2], [1]) else max([2, *read, *written])
    pack = math.gcd(VECTOR_BYTES // widest, plan.width, *runs, *groups)
    wanted = -(-_BYTES_IN_FLIGHT // (pack * max(sum(read), 2)))  # packs for each lane
    count = math.lcm(pack, *groups) // pack  # packs of a segment
    if _WARP % count == 0:  # Shuffles serve every group, so a segment may have several.
        lanes = math.gcd(_THREADS, plan.width // pack // wanted) if plan.width // pack % wanted == 0 else 0
        if lanes >= count and lanes * pack >= 64:
            return Shape(lanes * wanted * pack, pack, wanted, lanes)
        if pack * max([2, *read]) >= VECTOR_BYTES or plan.width < _THREADS:
            return Shape(count * pack, pack, 1, count)
        count = plan.width // pack  # One short pack a thread would be too little in flight.

    def with_packs(packs: int) -> Shape:
        lanes = min(-(-count // packs), _MOST_THREADS)
        whole = -(-lanes // _WARP) * _WARP if lanes > _WARP else 1 << (lanes - 1).bit_length()
        return Shape(count * pack, pack, packs, whole)

    def cost(shape: Shape) -> float:
        """Idle lanes cost time. So do few packs, which share a reduction, and many, which need registers."""
        return shape.lanes * shape.packs / count + abs(math.log2(shape.packs / wanted / 2)) / 16

    held = pack * max(sum(sizes[load.tensor] for load in loads if load.step), 2)
    most = max(min(_MOST_HELD_BYTES // held, 32), 1)
    if fitting := [with_packs(packs) for packs in range(1, most + 1) if packs * _MOST_THREADS >= count]:
        return min(fitting, key=cost)
    tiled = with_packs(min(2 * wanted, most))
    if any(group < tiled.segment and tiled.lanes * tiled.packs * pack % group for group in groups):
        raise Untraceable(f"a row of {tiled.segment} is too long for groups of {min(groups)}")
    return tiled


def _stored(value: Node, dtype: torch.dtype) -> Node:
    """A store rounds, and saturates fp8_e4m3 and int8, so the formula need not."""
    if value.op == "rounded_to" and value.detail == FORMATS[dtype]:
        value = value.args[0]
    low, high = {torch.float8_e4m3fn: (-448, 448), torch.int8: (-128, 127)}.get(dtype, (-math.inf, math.inf))
    while value.args and (value.op, value.args[-1].constant) in (("maximum", low), ("minimum", high)):
        value = value.args[0]
    return value


def _worth_keeping(stages: Sequence[Sequence[Node]]) -> dict[Node, int]:
    """The costly nodes that a stage needs and an earlier one has computed, each with that earlier stage."""
    computed: dict[Node, int] = {}
    kept = {}

    def visit(item: Node, stage: int) -> None:
        if not item.args or item.op == "reduction" or computed.get(item) == stage or item in kept:
            return
        parts = in_order([item])
        is_cheap = len(parts) <= 3 and sum(part.op not in ("*", "+", "constant") for part in parts) == 1
        if item in computed and not is_cheap:
            kept[item] = computed[item]
            return
        computed[item] = stage
        for argument in item.args:
            visit(argument, stage)

    for stage, results in enumerate(stages):
        for result in results:
            visit(result, stage)
    return kept


def _modes(modes: Modes) -> str:
    inner_first = [f"{{{stride}, {size}}}" for size, stride in modes[:0:-1]]
    return "{" + ", ".join([*inner_first, *(f"{{{stride}}}" for _, stride in modes[:1])]) + "}"


class RowFunctor:
    def __init__(self, plan: Plan, dtypes: Sequence[torch.dtype]) -> None:
        self._plan, self._dtypes = plan, dtypes
        nodes = in_order(plan.stores.values())
        loads, reductions = ([item for item in nodes if item.op == op] for op in ("input", "reduction"))
        self._loads = [item.detail for item in loads]
        if unknown := {dtypes[access.tensor] for access in (*self._loads, *plan.stores)} - FORMATS.keys():
            raise Untraceable(f"a generated kernel cannot read or write {unknown.pop()}")
        self.shape = _choose_shape(plan, [dtype.itemsize for dtype in dtypes])
        self.segments = plan.rows * plan.width // self.shape.segment
        if max(self.segments, plan.width) >> 30:
            raise Untraceable("it has too many rows, or too long ones, for a generated kernel")

        stages: dict[Node, int] = {}  # the first in which each node is known
        for item in nodes:
            stages[item] = max(map(stages.__getitem__, item.args), default=0) + (item.op == "reduction")
        count, terms = max(stages.values()), [item.args[0] for item in reductions]
        outs = [_stored(value, dtypes[store.tensor]) for store, value in plan.stores.items()]
        kept = _worth_keeping([*([term for term in terms if stages[term] == s] for s in range(count)), outs])
        self._counts = {"Tensor": len(dtypes), "Stage": count, "Kept": len(kept)}
        self._reductions = [
            f"{{Combine::{item.detail[0].replace('+', 'sum')}, {item.detail[1]}, {stages[item] - 1}}}"
            for item in reductions
        ]
        leaves = {item: f"in[{i}]" for i, item in enumerate(loads)}
        leaves |= {item: f"total[{i}]" for i, item in enumerate(reductions)}
        lines, texts = statements([*terms, *outs], leaves, plan.origins, self._accuracy(), kept)
        places = [*(f"term[{i}]" for i in range(len(terms))), *(f"out[{i}]" for i in range(len(outs)))]
        self._body = [*lines, *(f"{place} = {text};" for place, text in zip(places, texts, strict=True))]

    def _accuracy(self) -> str:
        """Codes and their scales need that of the inputs, and anything else that of the finest output."""
        kinds = {self._dtypes[store.tensor] for store in self._plan.stores}
        if any(dtype.itemsize == 1 for dtype in kinds):
            kinds = {self._dtypes[item.tensor] for item in (*self._loads, *self._plan.stores) if item.step}
        return next(
            (FORMATS[t] for t in (torch.float32, torch.float16, torch.bfloat16) if t in kinds), "Fp32"
        )

    def _access(self, access: Access, alignments: Sequence[int], is_load: bool) -> str:
        index, dtype = access.index, self._dtypes[access.tensor]
        skipped = index.offset % 2 if access.step == 2 else 0
        strides = [stride for _, stride in (*index.rows, *index.columns[:-1])]
        elements = math.gcd(index.offset - skipped, self.shape.pack * access.step, *strides)
        alignment = math.gcd(alignments[access.tensor], elements * dtype.itemsize)
        if access.step > 1 + is_load or alignment == dtype.itemsize:  # Only a load can take whole pairs.
            alignment, skipped = dtype.itemsize, 0
        name = "boolean" if dtype == torch.bool else engine_dtype(dtype)
        layout = f"{index.offset}, {_modes(index.rows)}, {_modes(index.columns)}" + ", 1" * skipped
        return f"{{{access.tensor}, DType::{name}, {alignment}, {layout}}}"

    def source(self, alignments: Sequence[int] = ()) -> str:
        """For tensors whose addresses are multiples of these, by default 16."""
        alignments = alignments or [VECTOR_BYTES] * len(self._dtypes)
        tables = [
            ("RowAccess", "Load", [self._access(access, alignments, True) for access in self._loads]),
            ("RowAccess", "Store", [self._access(access, alignments, False) for access in self._plan.stores]),
            ("Reduction", "Reduction", self._reductions),
        ]
        sizes = {"width": self._plan.width, **self.shape._asdict(), "threads": self.shape.threads}
        counts = self._counts | {name: len(items) for _, name, items in tables}
        lines = ["struct RowFunctor {"]
        lines += (f"static constexpr int k{name.title()} = {size};" for name, size in sizes.items())
        lines += (f"static constexpr int k{name}Count = {count};" for name, count in counts.items())
        for kind, name, items in tables:
            lines.append(f"static constexpr {kind} k{name}s[] = {{")
            lines += [*(f"    {item}," for item in items or ["{}"]), "};"]
        lines += [_COMPUTE, *(f"  {line}" for line in self._body), "}"]
        return with_includes("\n  ".join(lines) + "\n};", "rows/rows.h")
