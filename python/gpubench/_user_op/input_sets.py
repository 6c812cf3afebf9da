"""Other inputs for the same case, on which a shortcut that passes on normal values shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gpubench._user_op.formats import FORMATS, SENTINEL, components, has_arithmetic, is_mask
from gpubench._user_op.layout import copy_of, distinct


@dataclass(frozen=True)
class Derivation:
    words: str
    alter: Callable[[Tensor, float, torch.Generator], Tensor]
    # The next is tried when one takes the reference out of its range.
    intensities: tuple[float, ...]
    main_inputs_only: bool = False

    @property
    def enlarges(self) -> bool:
        return self.intensities[0] > 1


def _scaled(values: Tensor, rms: float, _: torch.Generator) -> Tensor:
    """A power of two keeps every mantissa, and so every tie."""
    ordinary = values.masked_fill(~(values.abs() < SENTINEL), 0)
    count = ordinary.count_nonzero().clamp(min=1)
    present = float(torch.linalg.vector_norm(ordinary) / count.sqrt())
    return values * 2.0 ** min(round(math.log2(rms / present)), 100) if present else values


def _negative(values: Tensor, rms: float, generator: torch.Generator) -> Tensor:
    return _scaled(values, rms, generator).abs().add_(2 * rms).neg_()


def _flipped(values: Tensor, _: float, generator: torch.Generator) -> Tensor:
    return torch.where(_uniform(values.shape, values, generator) < 0.5, -values, values)


def _last_outliers(values: Tensor, size: float, generator: torch.Generator) -> Tensor:
    """In the last column of the last row, and of every second row before it."""
    rows = _rows(values)
    chosen = rows[(len(rows) - 1) % 2 :: 2, -1]
    chosen.copy_(size * (1 - _uniform(chosen.shape, values, generator) / 4))
    return rows.view(values.shape)


def _scattered_outliers(values: Tensor, size: float, generator: torch.Generator) -> Tensor:
    """One in each row, of either sign. In every fourth row it is in the first column."""
    rows = _rows(values)
    place, share, sign = _uniform((3, len(rows), 1), values, generator)
    columns = (place * rows.shape[1]).long().clamp_(max=rows.shape[1] - 1)
    columns[::4], sign[::4] = 0, 1
    outliers = torch.copysign(size * (1 - share / 2), sign - 0.5)
    return rows.scatter_(1, columns, outliers.to(rows.dtype)).view(values.shape)


def _rows(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format).view(
        -1, values.shape[-1] if values.dim() else 1
    )


def _uniform(shape: Sequence[int], like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float32, device=like.device)


DERIVATIONS = {
    "tiny": Derivation("tiny values", _scaled, (2.0**-10,)),
    "minute": Derivation("values near 1e-6", _scaled, (2.0**-20,), main_inputs_only=True),
    "large": Derivation("large values", _scaled, (64, 16, 4)),
    "outliers": Derivation(
        "outliers in the last column", _last_outliers, (960, 240, 60), main_inputs_only=True
    ),
    "scattered": Derivation("scattered outliers", _scattered_outliers, (480, 120, 30), main_inputs_only=True),
    "signs": Derivation("flipped signs", _flipped, (1,)),
    "negative": Derivation("large negative values", _negative, (64, 16, 4), main_inputs_only=True),
}
INPUT_SETS = {
    "given": "the given inputs",
    "fresh": "fresh inputs",
    **{name: derivation.words for name, derivation in DERIVATIONS.items()},
}


def alterable(values: Sequence[Tensor]) -> list[int]:
    return [
        index for index, tensor in enumerate(values) if has_arithmetic(tensor.dtype) and not is_mask(tensor)
    ]


def derive(
    derivation: Derivation, intensity: float, values: Sequence[Tensor], indices: Sequence[int], seed: int
) -> list[Tensor]:
    """`values`, with altered copies of those at `indices`."""
    if derivation.main_inputs_only:
        # The data has more dimensions than the weights, or else comes first.
        main = max((values[index] for index in indices), key=lambda tensor: min(tensor.dim(), 2))
        indices = [index for index in indices if values[index].shape == main.shape]
    generator = torch.Generator(values[0].device).manual_seed(seed)
    derived = list(values)
    for index in indices:
        derived[index] = copy_of(values[index])
        elements = components(distinct(derived[index]))
        old = elements.to(torch.promote_types(elements.dtype, torch.float32))
        largest = FORMATS[elements.dtype].largest
        new = derivation.alter(old, intensity, generator).clamp_(-largest, largest)
        elements.copy_(torch.where((old != 0) & (old.abs() < SENTINEL), new, old))
    return derived
