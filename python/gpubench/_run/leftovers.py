"""Finds what providers have changed in an interpreter, beyond what the end of a turn undoes."""

from __future__ import annotations

import re
import signal
import sys
import warnings
from types import MappingProxyType, ModuleType
from typing import Any

import torch

_ASSIGNED_OR_QUOTED = re.compile(
    r"\.(\w+)\s*[-+*/|]?=(?!=)|\bdel [\w.]+\.(\w+)|(?<![\w.])([\w.]+)['\"]", re.ASCII
)


def _switches() -> list[object]:
    numpy = sys.modules.get("numpy")
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return [
        [(stream, getattr(stream, "closed", False)) for stream in streams],
        [rule for rule in warnings.filters if rule[0] == "error"],
        [signal.getsignal(number) for number in signal.valid_signals()],
        torch.is_inference_mode_enabled(),
        [kind for kind, action in numpy.geterr().items() if action == "raise"] if numpy else [],
    ]


def _contents(value: Any, module: str, depth: int = 4) -> object:
    """Compares equal for as long as the containers, and this module's classes and objects, are unchanged."""
    if isinstance(value, str | int | None):
        return value
    owner = value if isinstance(value, type) else type(value)
    if depth and owner.__module__ in (module, "types"):
        value = getattr(value, "__dict__", value)
    if depth and isinstance(value, dict | MappingProxyType):
        return [(key, _contents(item, module, depth - 1)) for key, item in value.items()]
    if depth and isinstance(value, list | tuple | set):
        return [_contents(item, module, depth - 1) for item in value]
    is_counted = isinstance(value, torch.Tensor) and not value.is_inference()
    return id(value), value._version if is_counted else repr(value) if isinstance(value, float) else None


def _variables(module: ModuleType) -> object:
    own = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return _contents(own, module.__name__)


class Leftovers:
    """Libraries change their own variables all the time, so only those that a provider's text names count."""

    def __init__(self) -> None:
        self._libraries: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}  # as they are, and were
        for module in list(sys.modules.values()):
            if isinstance(module, ModuleType):
                self.note_library(module)

    def note_library(self, module: ModuleType) -> None:
        self._libraries[vars(module).get("__name__", "")] = vars(module), vars(module).copy()

    def begin(self, ops_modules: list[ModuleType]) -> None:
        """Call it before the providers run."""
        self._switches, self._modules = _switches(), dict(sys.modules)
        self._depth = sys.getrecursionlimit()  # torch.compile raises it, which harms nobody.
        self._ops_modules = [(module, _variables(module)) for module in ops_modules]

    def exist(self, text: str) -> bool:
        """`text` is the providers' source code."""
        words = set(re.findall(r"\w+", text))
        named = {"".join(groups) for groups in _ASSIGNED_OR_QUOTED.findall(text)}
        attributes = {name.rpartition(".")[2] for name in named}
        return (
            _switches() != self._switches
            or sys.getrecursionlimit() < self._depth
            or any(self._is_replaced(name) for name in named)
            or any(
                module.__name__.partition(".")[0] in words and _variables(module) != before
                for module, before in self._ops_modules
            )
            or any(
                now.get(name) is not before.get(name)
                and now.get(name) is not sys.modules.get(f"{library}.{name}", self)
                for library, (now, before) in self._libraries.items()
                for name in (now.keys() & attributes) | (before.keys() & attributes)
            )
        )

    def _is_replaced(self, name: str) -> bool:
        if name in self._modules:
            return sys.modules.get(name) is not self._modules[name]
        return name in sys.modules and not getattr(sys.modules[name], "__spec__", None)
