"""The engine's C interface, of src/app/bindings/python/exports.cpp and src/providers/python/callbacks.h."""

from __future__ import annotations

import ctypes
import enum
import functools
import importlib.util
import json
import os
import signal
import sys
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]

_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


class Status(enum.IntEnum):
    INTERRUPTED = 0
    OK = 1
    DECLINED = 2
    FAILED = 3
    WRONG = 4
    BAD_INPUT = 5
    OUT_OF_MEMORY = 6
    LOST = 7


class Reply(ctypes.Structure):
    _fields_ = (("status", c_int32), ("text", c_char_p), ("failure", c_char_p))


class Addresses(ctypes.Structure):
    _fields_ = (
        ("tensors", POINTER(c_void_p)),
        *((name, c_int64) for name in ("slots", "input_stride_bytes", "output_stride_bytes")),
    )


def _callback(*arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(None, *arguments, POINTER(Reply))


_Handle = c_int64


class Callbacks(ctypes.Structure):
    _fields_ = (
        ("describe_op", _callback(c_char_p)),
        ("open_oracle", _callback(_Handle, c_char_p, c_char_p)),
        ("choose_inputs", _callback(_Handle, c_char_p)),
        ("fill", _callback(_Handle, POINTER(Addresses))),
        ("changed_elements", _callback(_Handle, POINTER(Addresses), c_int64)),
        ("observe", _callback(_Handle, POINTER(Addresses), c_int64)),
        ("grade", _callback(_Handle, POINTER(Addresses))),
        ("resolution", _callback(_Handle)),
        ("row_axes", _callback(_Handle)),
        ("most_shares", _callback(c_char_p, c_char_p)),
        ("compile_ahead", _callback(c_char_p, c_char_p)),
        ("prepare", _callback(_Handle, c_char_p, c_char_p)),
        ("turn", _callback(_Handle, c_int64)),
        ("poison_free_memory", _callback(_Handle)),
        ("needs_restoring", _callback(_Handle)),
        ("restore", _callback(_Handle, POINTER(Addresses))),
        ("bind", _callback(_Handle, POINTER(Addresses))),
        ("launch", _callback(_Handle, POINTER(Addresses))),
        ("collect", _callback(_Handle)),
        ("details", _callback(_Handle)),
        ("first_result", _callback(_Handle, POINTER(Addresses))),
        ("memory_use", _callback(_Handle, POINTER(Addresses))),
        ("warm_up", _callback()),
        ("forget_providers", _callback()),
        ("release", _callback(_Handle)),
        ("poll", _callback()),
    )


_EXPORTS: dict[str, list[Any]] = {
    "serve": [c_int, c_int, POINTER(Callbacks)],
    "run": [c_char_p, c_char_p, c_int, POINTER(Callbacks)],
    "tables": [],
    "describe_op": [c_char_p],
    "compile_rows": [c_char_p, c_int],
    "launch_rows": [c_void_p, c_void_p, c_int, c_int, c_int, c_void_p],
    "register_torch_kernels": [],
}


@functools.cache
def _exports() -> dict[str, Any]:
    # A process gets one libstdc++, and a conda environment's PyTorch may need a newer one than the system's.
    if (newer := Path(sys.base_prefix, "lib/libstdc++.so.6")).exists():
        ctypes.CDLL(str(newer))
    library = ctypes.CDLL(str(PACKAGE / "libgpubench_engine.so"))
    return {
        name: ctypes.CFUNCTYPE(Reply, *arguments)((f"gpubench_{name}", library))
        for name, arguments in _EXPORTS.items()
    }


def call_engine(name: str, *arguments: object) -> Any:
    """Gives the decoded reply. Raises ValueError for bad input, and RuntimeError for any other failure."""
    reply = _exports()[name](*(item.encode() if isinstance(item, str) else item for item in arguments))
    text = reply.text.decode(errors="replace")
    if reply.status != Status.OK:
        raise (ValueError if reply.status == Status.BAD_INPUT else RuntimeError)(text)
    return json.loads(text)


@functools.cache
def engine_table(name: str) -> dict[str, Any]:
    """One of the engine's tables: `dtypes`, `formats` or `argument_names`."""
    return dict(call_engine("tables")[name])


def nvidia_folders() -> list[str]:
    """The folders of pip or conda that may hold NVIDIA's `bin` and `lib`, the command's own included."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or ()
    packages = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/"))]
    inherited = os.environ.get("GPUBENCH_INSTALLED_NVIDIA", "").split(os.pathsep)
    return [*filter(None, inherited), *packages, sys.base_prefix]


def program_and_environment() -> tuple[Path, dict[str, str]]:
    """The `gpubench` executable of a wheel, a build tree or an installation, and what to run it with."""
    places = ("bin/gpubench", "../../gpubench", "../../../../bin/gpubench")
    program = next(PACKAGE / place for place in places if (PACKAGE / place).is_file())
    # The default of --python. An environment with no PyTorch, as pipx makes, leaves that to `python3`.
    python = sys.executable if importlib.util.find_spec("torch") else ""
    nvidia = os.pathsep.join(nvidia_folders())
    return program, os.environ | {"GPUBENCH_INSTALLED_PYTHON": python, "GPUBENCH_INSTALLED_NVIDIA": nvidia}


def end_with_parent(number: signal.Signals) -> None:
    """Asks for this signal when the parent ends, however it does."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, number)
