"""Keeps a solution's changes to PyTorch's global switches from the reference and from other solutions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gpubench._problem import Function

_SWITCHES: list[tuple[Callable[[], Any], Callable[[Any], None]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    *(
        (
            functools.partial(getattr, torch.backends.cudnn, name),
            functools.partial(setattr, torch.backends.cudnn, name),
        )
        for name in ("allow_tf32", "benchmark", "deterministic")
    ),
]


def _read() -> dict[int, Any]:
    values = {}
    for index, (getter, _) in enumerate(_SWITCHES):
        with contextlib.suppress(RuntimeError):  # It was set through a newer interface.
            values[index] = getter()
    return values


def _write(values: dict[int, Any]) -> None:
    for index, value in values.items():
        _SWITCHES[index][1](value)


class Switches:
    def __init__(self) -> None:
        self._own: dict[int, Any] = {}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        outer = _read()
        _write(self._own)
        try:
            yield
        finally:
            now = _read()
            changed = [index for index, value in outer.items() if now.get(index) != value]
            self._own = {index: now[index] for index in changed if index in now}
            _write({index: outer[index] for index in changed})

    def around(self, function: Function) -> Function:
        """A function that changes nothing in its first call is then called directly."""
        is_first = True

        def call(*arguments: Any) -> Any:
            nonlocal is_first
            if not (is_first or self._own):
                return function(*arguments)
            is_first = False
            with self.applied():
                return function(*arguments)

        return call
