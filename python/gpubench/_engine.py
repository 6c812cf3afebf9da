"""The C interface of the engine; src/engine/engine.h is the other side."""

from __future__ import annotations

import ctypes
import enum
import functools
import sys
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_void_p
from pathlib import Path


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Param(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("number", ctypes.c_double), ("text", c_char_p))


class Call(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        *((name, c_char_p) for name in ("op", "mode", "layout")),
        *((name, POINTER(DLTensor)) for name in ("inputs", "outputs")),
        ("params", POINTER(Param)),
        *((name, c_int32) for name in ("input_count", "output_count", "param_count")),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int32),
    )


class Matrix(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("row_stride", c_int64))


class KernelCall(ctypes.Structure):
    _fields_ = (
        ("op", c_char_p),
        ("dtype", c_char_p),
        *((name, c_int64) for name in ("rows", "width", "group")),
        *((name, Matrix) for name in ("x", "up", "dy", "out", "dup", "fixed_scale", "scales")),
        ("stream", c_void_p),
        ("first", c_float),
        ("second", c_float),
        ("on_gpu", c_int32),
        ("dependent", c_int32),
    )


class Heads(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("row_stride", c_int64), ("head_stride", c_int64))


class AttentionCall(ctypes.Structure):
    _fields_ = (
        ("dtype", c_char_p),
        *(
            (name, c_int64)
            for name in ("sequences", "total_length", "max_length", "heads", "head_dim", "buckets")
        ),
        *((name, Heads) for name in ("q", "k", "v", "dy", "out", "dq", "dk", "dv")),
        *(
            (name, c_void_p)
            for name in ("offsets", "timestamps", "position", "time", "dposition", "dtime", "stream")
        ),
        ("backward", c_int32),
        ("on_gpu", c_int32),
    )


class Result(ctypes.Structure):
    _fields_ = (("status", c_int32), ("message", c_char_p))


class Verb(enum.IntEnum):
    PREPARE = 0
    LAUNCH = 1
    BIND = 2
    COLLECT = 3
    DETAILS = 4
    RELEASE = 5
    POLL = 6


OK, DECLINED, FAILED = range(3)
_BAD_INPUT = 1

PythonHook = ctypes.CFUNCTYPE(None, c_int32, c_int64, c_char_p, POINTER(Call), POINTER(Result))
LaunchHook = ctypes.CFUNCTYPE(None, c_int32, c_int32, c_void_p, POINTER(Result))


@functools.cache
def library() -> ctypes.CDLL:
    # A process gets one libstdc++, and a conda environment's PyTorch may need a newer one than the system's.
    if (newer := Path(sys.base_prefix, "lib/libstdc++.so.6")).exists():
        ctypes.CDLL(str(newer))
    return ctypes.CDLL(str(Path(__file__).with_name("libgpubench_engine.so")))


def ask(function: str, *arguments: object) -> str:
    """Calls the engine. Raises ValueError for bad input and RuntimeError for any other failure."""
    entry = getattr(library(), function)
    entry.restype = Result
    result = entry(*(argument.encode() if isinstance(argument, str) else argument for argument in arguments))
    text: str = result.message.decode(errors="replace")
    if result.status != OK:
        raise (ValueError if result.status == _BAD_INPUT else RuntimeError)(text)
    return text
