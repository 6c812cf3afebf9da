"""Strided layouts, and how a set of positions passes through a view."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

Modes = tuple[tuple[int, int], ...]  # (size, stride) of each dimension, the outermost first


class Misfit(Exception):
    """The positions are not strided in the view, or lie partly in it."""


def coalesced(modes: Iterable[tuple[int, int]]) -> Modes:
    merged: list[tuple[int, int]] = []
    for size, stride in modes:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    return tuple(merged)


@dataclass(frozen=True)
class Layout:
    """Where a tensor's elements lie in its storage."""

    offset: int
    modes: Modes

    @staticmethod
    def of(tensor: Tensor) -> Layout:
        return Layout(
            int(tensor.storage_offset()), coalesced(zip(tensor.shape, tensor.stride(), strict=True))
        )

    def _dimensions(self) -> list[tuple[int, int, int]]:
        """The size of each, its stride in row-major order, and its stride in storage."""
        dimensions, inner = [], 1
        for size, stride in reversed(self.modes):
            dimensions.append((size, inner, stride))
            inner *= size
        return dimensions[::-1]

    def to_storage(self, index: Index) -> Index:
        found = index.mapped(0, self._dimensions(), self.offset)
        assert found is not None
        return found

    def from_storage(self, index: Index) -> Index | None:
        """None if the tensor has none of those positions."""
        swapped = [(size, stride, inner) for size, inner, stride in self._dimensions() if stride]
        return index.mapped(self.offset, sorted(swapped, key=lambda dimension: -dimension[1]), 0)


@dataclass(frozen=True)
class Index:
    """A position for each row and column of a kernel."""

    offset: int
    rows: Modes = ()
    columns: Modes = ()

    def mapped(self, start: int, dimensions: Sequence[tuple[int, int, int]], new_start: int) -> Index | None:
        """Takes the positions apart into coordinates, and joins those with other strides.

        `dimensions` has (size, old stride, new stride), in falling order of the old strides.
        """
        # Each mode has its size, what is left of its stride, and its new stride so far.
        sides = [[(size, stride, 0) for size, stride in modes] for modes in (self.rows, self.columns)]
        left, offset, is_partial = self.offset - start, new_start, False
        for extent, old, new in dimensions:
            sides = [[part for mode in side for part in _split(*mode, old)] for side in sides]
            first, left = divmod(left, old)
            last = first + sum((size - 1) * (stride // old) for side in sides for size, stride, _ in side)
            sides = [
                [(n, stride % old, made + stride // old * new) for n, stride, made in side] for side in sides
            ]
            if left + sum((size - 1) * stride for side in sides for size, stride, _ in side) >= old:
                raise Misfit
            if first >= extent or last < 0:
                return None
            is_partial |= first < 0 or last >= extent
            offset += first * new
        span = sum((size - 1) * stride for side in sides for size, stride, _ in side)
        if not left <= 0 <= left + span:
            return None
        if is_partial or span:
            raise Misfit
        return Index(offset, *(coalesced((size, made) for size, _, made in side) for side in sides))


def _split(size: int, stride: int, made: int, boundary: int) -> list[tuple[int, int, int]]:
    """A mode that runs over several steps of a dimension becomes two."""
    inner = boundary // stride if stride and boundary % stride == 0 else size
    if inner >= size or size % inner:
        return [(size, stride, made)]
    return [(size // inner, boundary, made * inner), (inner, stride, made)]
