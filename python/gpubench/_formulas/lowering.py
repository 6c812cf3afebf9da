"""Follows a traced tensor back to the inputs, which gives the expression graph of its elements."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from gpubench._formulas.graph import Node, node
from gpubench._formulas.layout import Index, Misfit, Modes, coalesced
from gpubench._formulas.refusals import Origin
from gpubench._formulas.trace import Contents, Read, Reduction, Write

_Result = TypeVar("_Result")
MOST_PIECES = 16  # A thread holds its columns of every piece of a row in registers.


class Lowering:
    def __init__(self, load: Callable[[int, Index], Node]) -> None:
        self._load = load
        self._known: dict[tuple[Contents, Index], Node] = {}
        self._runs: set[int] = set()  # the lengths of the runs in which tensors have been written
        self.origins: dict[Node, Origin] = {}
        self.blamed: Origin | None = None  # the operator that the last Misfit arose in

    def read(self, read: Read, index: Index) -> Node:
        key = (read.contents, read.layout.to_storage(index))
        if key not in self._known:
            self._known[key] = self._stored(*key)
        return self._known[key]

    def _stored(self, contents: Contents | None, index: Index) -> Node:
        while isinstance(contents, Write):
            self.blamed = contents.origin
            self._runs |= {size if stride == 1 else 1 for size, stride in contents.layout.modes[-1:]}
            if (inside := contents.layout.from_storage(index)) is not None:
                return self._written(contents, inside)
            contents = contents.before
        assert contents is not None
        return self._load(contents, index)

    def _written(self, write: Write, index: Index) -> Node:
        if isinstance(write.value, Reduction):
            result = self._reduced(write.value, index)
        else:
            args = []
            for item in write.value.args:
                self.blamed = write.origin
                args.append(self.read(item, index) if isinstance(item, Read) else item)
            result = write.value.formula(*args)
        self.origins.setdefault(result, write.origin)
        return result

    def _reduced(self, reduction: Reduction, index: Index) -> Node:
        """The columns that share a result also share its terms, and the kernel combines what they hold."""
        kind, size = reduction.kind, reduction.size
        group = index.columns[-1][0] if index.columns and index.columns[-1][1] == 0 else 1
        outer = index.columns[:-1] if group > 1 else index.columns
        rows, outer = (
            tuple((count, stride * size) for count, stride in modes) for modes in (index.rows, outer)
        )

        def terms(offset: int, columns: Modes) -> Node:
            at = Index(index.offset * size + offset, rows, coalesced((*outer, *columns)))
            return self.read(reduction.terms, at)

        if size == 1:
            return terms(0, ((group, 0),))
        if group > size and group % size == 0:  # Several columns hold each term.
            total = node("reduction", terms(0, ((size, 1), (group // size, 0))), detail=(kind, group))
            return total * (size / group) if kind == "+" else total
        if size > group and not all(stride for _, stride in rows):  # The terms lie in several rows.
            raise Misfit
        combined = functools.reduce(lambda a, b: node(kind, a, b), self.in_pieces(size, group, terms))
        return node("reduction", combined, detail=(kind, group)) if group > 1 else combined

    def in_pieces(self, length: int, width: int, visit: Callable[[int, Modes], _Result]) -> list[_Result]:
        """Cuts `length` positions into pieces of `width`, and visits each one's offset and columns.

        The pieces take turns in runs, so that each can lie within one part of a concatenation.
        """
        count, tried = length // width, set[int]()
        if length % width or count > MOST_PIECES:
            raise Misfit
        while runs := [run for run in {width, *self._runs} - tried if width % run == 0]:
            tried.add(run := max(runs))
            try:
                columns = coalesced(((width // run, count * run), (run, 1)))
                return [visit(piece * run, columns) for piece in range(count)]
            except Misfit:
                if count == 1:
                    break
        raise Misfit
