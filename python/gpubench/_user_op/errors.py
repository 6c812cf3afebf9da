"""Errors that are the fault of the op's definition, each as one line that says where."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpubench._engine.abi import PACKAGE
from gpubench._engine.errors import OpError, OpTooLarge

_PACKAGE = os.path.realpath(PACKAGE)
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    "ALLOC_FAILED",
    "size calculation overflowed",
)


@dataclass(frozen=True)
class Location:
    path: str
    line: int = 1

    @staticmethod
    def of(function: Callable[..., Any], fallback: str) -> Location:
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        if code is None or is_installed(code.co_filename):
            return Location(fallback)
        return Location(code.co_filename, code.co_firstlineno)

    def error(self, cause: str, kind: type[OpError] = OpError) -> OpError:
        return kind(f"{self.path}:{self.line}: {' '.join(cause.split())}")

    def innermost(self, frames: Iterable[traceback.FrameSummary]) -> Location:
        """The last of `frames` that is in this file or in a helper beside it."""
        found = self
        folder = os.path.dirname(os.path.realpath(self.path))
        for frame in frames:
            if frame.filename == self.path or is_local(frame.filename, folder):
                found = Location(frame.filename, frame.lineno or 1)
        return found


@functools.lru_cache(maxsize=1024)
def is_installed(path: str) -> bool:
    path = os.path.realpath(path)
    libraries = (os.path.dirname(os.path.realpath(os.__file__)), _PACKAGE)
    in_library = any(path.startswith(library + os.sep) for library in libraries)
    return in_library or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def is_local(path: str, folder: str) -> bool:
    inside = os.path.realpath(path).startswith(os.path.join(folder, ""))
    return inside and os.path.isfile(path) and not is_installed(path)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in _OUT_OF_MEMORY)
    return isinstance(error, MemoryError | OpTooLarge)


@contextlib.contextmanager
def blaming(location: Location, what: str) -> Iterator[None]:
    """Turns whatever the block raises, Ctrl-C aside, into an OpError at the user's innermost line."""
    try:
        yield
    except OpError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
            cause = f"{type(error).__name__}: {error.msg}"
            raise Location(error.filename, error.lineno or 1).error(cause) from error
        location = location.innermost(traceback.extract_tb(error.__traceback__))
        first_line = next(iter(str(error).strip().splitlines()), "")
        cause = f"{type(error).__name__}: {first_line}".removesuffix(": ")
        if is_out_of_memory(error):
            # The frames would keep the large tensors alive for as long as the error lives.
            traceback.clear_frames(error.__traceback__)
            raise location.error(f"{what} is too large for memory: {cause}", OpTooLarge) from None
        raise location.error(f"{what} raised {cause}") from error
