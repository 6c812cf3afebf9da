"""Refuses a trace with the user's line, as it must if the function reads state that no kernel knows."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import torch

_Result = TypeVar("_Result")
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))
# PyTorch's functions that tell of its modes and switches, without those whose answer holds for every launch.
_ASKS_TORCH = re.compile(
    r"""(?!.*\.(is_(tensor|floating_point|complex|signed|available|built|scripting)|get_default_dtype)$)
    torch(?!\.nn\.modules)(\.\w+)*\.(_?(is|are|get|current)_\w+|(?!set_)\w+_enabled)
    | torch\.(backends[\w.]*|utils\._config_module)\.__get(attr)?__
    | torch\.nn\.parameter\.__instancecheck__""",
    re.VERBOSE,
)
_OTHER_DEVICES = ("hpu", "meta", "mps", "npu", "xla", "xpu")
_trace = threading.local()  # Its `refusal` is the first of this thread's trace.


def is_users(frame: FrameType) -> bool:
    is_pythons = str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names
    return not (is_pythons or frame.f_code.co_filename.startswith(_LIBRARIES))


class Untraceable(NotImplementedError):
    """No kernel can be generated for the function. The message has the operator and the line."""


@dataclass(frozen=True)
class Origin:
    operator: str
    file: str = ""
    line: int = 0

    @staticmethod
    def in_stack(operator: str, frames: Iterable[tuple[Any, int]]) -> Origin:
        """The first of the frames that is the user's."""
        for frame, line in frames:
            if is_users(frame):
                return Origin(operator, frame.f_code.co_filename, line)
        return Origin(operator)

    @property
    def text(self) -> str:
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.line).strip()

    def refusal(self, reason: str) -> Untraceable:
        place = f"{self.file}:{self.line}: " if self.file else ""
        quote = f", in `{self.text[:100]}`" if self.text else ""
        error = Untraceable(f"{place}{self.operator} {reason}{quote}")
        vars(_trace).setdefault("refusal", error)
        return error


def note_reading(state: str, caller: FrameType) -> None:
    """The trace goes on, and is refused at its end."""
    origin = Origin(state, caller.f_code.co_filename, caller.f_lineno)
    origin.refusal("may differ between the calls of one kernel, so pass the choice as a plain argument")


def _noting(method: Callable[..., Any], is_harmless: Callable[..., bool] = lambda *_: False) -> Any:
    def noted(self: str, *args: Any) -> Any:
        if is_users(caller := sys._getframe(1)) and not is_harmless(*args):
            note_reading("Tensor.device", caller)
        return method(self, *args)

    return noted


def _is_decided(other: object) -> bool:
    """A kernel's tensors share one device, which is a CPU or a CUDA device."""
    return type(other) is AnyDevice or other in (None, *_OTHER_DEVICES)


class AnyDevice(str):
    """A traced tensor's `device`, and that device's `type`. A function may only pass it on."""

    __getattribute__ = _noting(str.__getattribute__, lambda name: name == "type" or name.startswith("__"))
    __eq__, __ne__ = _noting(str.__eq__, _is_decided), _noting(str.__ne__, _is_decided)
    __hash__, __contains__ = _noting(str.__hash__), _noting(str.__contains__)
    __str__, __repr__, __format__ = _noting(str.__str__), _noting(str.__repr__), _noting(str.__format__)
    type = property(lambda self: self)


@contextlib.contextmanager
def watching_switches() -> Iterator[None]:
    """Notes calls such as torch.is_grad_enabled(), which reach no mode and no tensor."""

    def watch(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call":
            module, name, caller = frame.f_globals.get("__name__"), frame.f_code.co_name, frame.f_back
        elif event == "c_call":
            module, name, caller = builtin.__module__, builtin.__name__, frame
        else:
            return
        if caller and is_users(caller) and _ASKS_TORCH.fullmatch(called := f"{module}.{name}"):
            note_reading(called, caller)

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def isolated(function: Callable[[], _Result]) -> _Result:
    """Calls it in a new thread, which the caller's autocast, grad mode, hooks and tracers do not reach."""

    def call() -> _Result:
        try:
            return function()
        finally:  # A refusal holds even if the function has caught it. A misspelt name has a better message.
            if hasattr(_trace, "refusal") and not isinstance(sys.exc_info()[1], AttributeError):
                raise _trace.refusal

    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(call).result()
    except Untraceable:
        raise
    except RecursionError:
        raise Untraceable("the formula is too long for one kernel") from None
    except Exception as error:
        origin = Origin.in_stack("tracing", reversed(list(traceback.walk_tb(error.__traceback__))))
        raise origin.refusal(f"raised {type(error).__name__}: {str(error).partition(chr(10))[0]}") from error
