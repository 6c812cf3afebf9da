"""Finds what a traced function reads beside its arguments, since its kernel has those values as constants."""

from __future__ import annotations

import ctypes
import functools
import numbers
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"torch", "numpy", "gpubench"}
# Python reads these attributes without the function naming them.
_IMPLICIT = ("__call__", "__getitem__", "__getattr__", "forward", "_forward_hooks", "_forward_pre_hooks")
_SIZE_METHODS = ("size", "dim", "ndimension", "numel", "nelement", "__len__")
_SIZE_PROPERTIES = [getattr(Tensor, name).__get__ for name in ("shape", "ndim", "nbytes")]
_MOST_COMPARED_BYTES = 4096

_Read = Callable[[], Iterable[Any]]


@functools.cache
def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


class Captured(TorchFunctionMode):
    """The values that the code which ran can name: in globals, closures, attributes and containers."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._globals: dict[types.CodeType, dict[str, Any]] = {}  # of the user's code that ran
        self._used: set[int] = set()  # the ids of the tensors that it used
        self._seen: tuple[list[_Read], list[Any], list[Any]] = ([], [], [])
        self.reads_sizes = False
        self.asks_for_gradients = False  # as the forward of an autograd.Function can

    def trace(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """Calls it in the tracer's own thread, whose profiler goes on too."""
        sys.setprofile(functools.partial(self._note_code, outer := sys.getprofile()))
        try:
            with self:
                return function(*tensors)
        finally:
            sys.setprofile(outer)
            self.asks_for_gradients = any("needs_input_grad" in code.co_names for code in self._globals)
            reads = [lambda: [torch.get_default_dtype()], *_Search(self.function, self._globals).reads]
            # The values are kept, so that no other object gets their ids.
            values = [value for read in reads for value in read()]
            self._seen = reads, list(map(self._summary, values)), values

    def is_unchanged(self) -> bool:
        reads, summaries, _ = self._seen
        return summaries == [self._summary(value) for read in reads for value in read()]

    def _note_code(self, outer: Any, frame: types.FrameType, event: str, argument: Any) -> None:
        outer(frame, event, argument)
        if event == "call" and (
            frame.f_code.co_name == "forward" or not _is_library(frame.f_globals.get("__name__"))
        ):
            self._globals[frame.f_code] = frame.f_globals

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.reads_sizes |= func.__name__ in _SIZE_METHODS or func in _SIZE_PROPERTIES
        leaves = tree_leaves((args, kwargs))
        self._used.update(id(leaf) for leaf in leaves if type(leaf) in (Tensor, torch.nn.Parameter))
        return func(*args, **(kwargs or {}))

    def _summary(self, value: Any) -> Any:
        """It is equal for values that give the same kernel."""
        if isinstance(value, (str, numbers.Number)):
            return type(value), value
        if id(value) not in self._used or type(value) not in (Tensor, torch.nn.Parameter):
            return value.tobytes() if type(value).__name__ == "ndarray" else id(value)
        # A write through `.data` leaves the version as it was. To read a GPU's memory would wait for the GPU.
        size = min(value.nbytes, _MOST_COMPARED_BYTES) if value.is_cpu and value.is_contiguous() else 0
        version, address = value.is_inference() or value._version, value.data_ptr()
        return id(value), version, address, value.requires_grad, size and ctypes.string_at(address, size)


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # Its variable is not yet assigned.
        return []


class _Search:
    """Follows the names in the code that ran, from the function and from that code's globals."""

    def __init__(self, function: Callable[..., Any], ran: Mapping[types.CodeType, dict[str, Any]]) -> None:
        self.reads: list[_Read] = []
        self._ran, self._names = ran, set(_IMPLICIT)
        self._pending: list[Any] = [function]
        for code, space in list(ran.items()):
            # Its strings count too, for getattr.
            self._names.update(code.co_names, (item for item in code.co_consts if isinstance(item, str)))
            self._watch_names(space, code.co_names)
        seen: dict[int, Any] = {}
        while self._pending:
            if id(item := self._pending.pop()) not in seen:
                seen[id(item)] = item
                self._visit(item)

    def _watch(self, read: _Read) -> None:
        self.reads.append(read)
        self._pending += read()

    def _watch_names(self, space: Mapping[str, Any], names: Iterable[str]) -> None:
        if found := [name for name in names if name in space]:
            self._watch(lambda: map(space.get, found))

    def _visit(self, item: Any) -> None:
        if isinstance(item, types.FunctionType):
            self._pending += map(vars(item).get, ("__wrapped__", "eager"))  # of a decorator, or of `fuse`
            if item.__code__ in self._ran:
                self._pending += (item.__defaults__, item.__kwdefaults__)
                for cell in item.__closure__ or ():
                    self._watch(functools.partial(_contents, cell))
        elif isinstance(item, types.MethodType):
            self._pending += (item.__self__, item.__func__)
        elif isinstance(item, functools.partial):
            self._pending += (item.func, item.args, item.keywords)
        elif isinstance(item, tuple | list | dict):
            self._watch(item.values if isinstance(item, dict) else item.__iter__)
        elif isinstance(item, types.ModuleType):
            self._watch_names(vars(item), () if _is_library(item.__name__) else self._names)
        elif not isinstance(item, str | numbers.Number | Tensor | None):
            self._visit_object(item)

    def _visit_object(self, item: Any) -> None:
        if isinstance(item, torch.nn.Module):
            for space in (item._parameters, item._buffers, item._modules):
                self._watch_names(space, self._names)
            if isinstance(item, Iterable):  # such as a Sequential
                self._pending += (item._parameters, item._modules)
        if not isinstance(item, type):
            self._watch_names(getattr(item, "__dict__", {}), self._names)
        for kind in (item if isinstance(item, type) else type(item)).__mro__:
            if not _is_library(kind.__module__):
                self._watch_names(vars(kind), self._names)
                if slots := self._names.intersection(vars(kind).get("__slots__", ())):
                    self._watch(functools.partial(map, lambda name: getattr(item, name, None), slots))
