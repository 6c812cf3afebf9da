"""Describes elements of an output for a message. The engine puts it into words."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from gpubench._user_op.formats import numbers
from gpubench._user_op.layout import bits_of

# How unusual an input is, in doublings away from 1.
_ODDNESS_OF_ZERO, _ODDNESS_OF_NON_FINITE = 16, 1000
_MOST_INPUTS = 3
_LARGEST_SAMPLE = 1 << 20


class Output:
    """Flat indices count each part of a complex number, as `expected` does."""

    def __init__(self, name: str, got: Tensor, expected: Tensor, inputs: dict[str, Tensor]) -> None:
        self._name, self._got, self._expected = name, got, expected
        self._parts = 2 if got.is_complex() else 1
        fitting = [item for item in inputs.items() if _broadcasts(item[1], got.shape)]
        self._inputs = dict(fitting[:_MOST_INPUTS])

    def _index(self, flat: Any) -> tuple[Any, ...]:
        shape = self._got.shape
        return tuple(flat // self._parts // shape[dim + 1 :].numel() % size for dim, size in enumerate(shape))

    def _values(self, tensor: Tensor, flat: Tensor) -> Tensor:
        # PyTorch cannot index every dtype, but it can index their bits.
        bits = bits_of(tensor.expand(self._got.shape)[None])[(torch.zeros_like(flat), *self._index(flat))]
        values = numbers(bits.contiguous().view(tensor.dtype)).reshape(len(flat), -1)
        return values.gather(1, (flat % self._parts % values.shape[1])[:, None])[:, 0]

    def element(self, flat: int) -> dict[str, Any]:
        at = torch.tensor([flat], device=self._got.device)
        read = [self._values(tensor, at) for tensor in (*self._inputs.values(), self._got)]
        *inputs, got, expected = torch.cat([*read, self._expected.take(at)]).tolist()
        return {
            "tensor": self._name,
            "index": list(self._index(flat)),
            "inputs": [
                {"name": name, "value": value} for name, value in zip(self._inputs, inputs, strict=True)
            ],
            "expected": expected,
            "got": got,
        }

    def failures(self, flat: Tensor) -> dict[str, Any]:
        """What these elements have in common; see `Failures` in src/core/accuracy.h."""
        width = self._got.shape[-1] if self._got.dim() else 1
        rows, columns = flat // self._parts // width, flat // self._parts % width
        inputs = [self._values(tensor, flat) for tensor in self._inputs.values()]
        oddness = torch.zeros_like(flat, dtype=torch.float64)
        for values in inputs:
            odd = values.abs().log2().abs().nan_to_num(_ODDNESS_OF_NON_FINITE, _ODDNESS_OF_NON_FINITE)
            oddness += odd.masked_fill(values == 0, _ODDNESS_OF_ZERO)
        count = self._expected.numel()
        everywhere = torch.arange(0, count, count // _LARGEST_SAMPLE | 1, device=flat.device)
        distances = (columns - columns[0]) | 1 << 16
        return {
            "ordinary": self.element(int(flat[oddness.argmin()])),
            "count": len(flat),
            "judged": self._expected.numel(),
            "row_count": self._got.numel() // width,
            "column_count": width,
            "rows": _bounds(rows),
            "columns": _bounds(columns),
            "column_period": int((distances & -distances).min()),
            "inputs": [
                _ranges(values) | {"whole": _ranges(self._values(tensor, everywhere))}
                for values, tensor in zip(inputs, self._inputs.values(), strict=True)
            ],
        }


def _ranges(values: Tensor) -> dict[str, Any]:
    return {"value": _bounds(values), "size": _bounds(values.abs())}


def _bounds(values: Tensor) -> dict[str, float]:
    values = values[~values.isnan()]
    if not len(values):
        return {"lowest": math.inf, "highest": -math.inf}
    return {"lowest": values.min().item(), "highest": values.max().item()}


def _broadcasts(tensor: Tensor, shape: torch.Size) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(size in (1, full) for size, full in pairs)
