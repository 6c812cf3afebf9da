"""Stand-ins for PyTorch's umbrella headers, which leave out what an extension does not name.

Nearly all of a build is spent on <torch/extension.h>, which nvcc parses three times. The stand-ins only omit
declarations, so a source that compiles with them means what it would mean without.
"""

from __future__ import annotations

import re
from pathlib import Path

_UMBRELLA = re.compile(r"torch/(extension|torch|all|types)\.h|ATen/ATen\.h")
_FRONT_END = re.compile(r"\b(nn|autograd|optim|jit|fft|special|linalg|nested|sparse|torch::data)\s*::")
_BINDINGS = re.compile(r"PYBIND11|pybind|\bpy\s*::|\bPy[A-Z_]")
_INCLUDE = re.compile(r"^#include <(ATen/ops/(\w+)\.h|[^>]+)>.*", re.MULTILINE)

_TRIMMED = ("ATen/ATen.h", "ATen/Functions.h", "ATen/NativeFunctions.h", "torch/types.h")
# Each of these is left out unless the sources match its pattern.
_NEEDED_FOR = {
    "ATen/Context.h": r"globalContext|manual_seed|NoTF32Guard|hasCUDA|Generator|ATen/(native|detail)/",
    "ATen/DeviceGuard.h": r"device_of|\bcat(_out)?\s*\(|IListRef|ATen/native/",
    "ATen/NamedTensorUtils.h": r"namedinference|wrap_dim|ATen/native/",
    "ATen/NativeFunctions.h": r"\bnative\s*::",
    "ATen/Parallel.h": r"parallel_|_threads?(_num)?\s*\(",
    "ATen/TensorIndexing.h": r"indexing|\bindex(_put_)?\s*\(",
    "ATen/core/ivalue.h": r"IValue|\bList\b|\bDict\b",
    "ATen/core/jit_type.h": r"IValue|TypePtr",
    "torch/library.h": r"LIBRARY|Library",
}
# Headers that cannot be left out include these, and need only a small part of each.
_REDUCED_TO = {
    "ATen/Context.h": "ATen/core/LegacyTypeDispatch.h",
    "ATen/DeviceGuard.h": "c10/core/DeviceGuard.h",
    "ATen/NamedTensorUtils.h": "ATen/core/NamedTensor.h",
}
# Sources count on getting the standard headers from PyTorch's. Without the C ones, `abs` would take an int.
_STANDARD = "assert.h float.h limits.h math.h stdio.h stdlib.h string.h chrono iostream map set"
_ALL = "c10/util/Logging.h torch/types.h torch/cuda.h torch/version.h ATen/Parallel.h"
# The Python bindings come only into a source for which `prologue` has asked for them.
_PYTHON = """#pragma once
#include <torch/types.h>
#ifdef GPUBENCH_BINDINGS
#include <torch/csrc/Exceptions.h>
#endif
"""


def prologue(text: str) -> str:
    """What goes before a source, given its text and that of its own headers."""
    return "#define GPUBENCH_BINDINGS\n" if _BINDINGS.search(text) else ""


def lean_headers(text: str) -> dict[str, str]:
    """The stand-ins for sources with this text, by name. There are none if they would not help."""
    from torch.utils import cpp_extension

    if not _UMBRELLA.search(text) or _FRONT_END.search(text):
        return {}
    unneeded = {name for name, pattern in _NEEDED_FOR.items() if not re.search(pattern, text)}

    def trimmed(header: str) -> str:
        # An operator's header also declares its variants, such as add_, add_out and add_symint.
        words = re.findall(r"\w+", text) + re.findall(r"return at::(\w+)", header)
        named = {re.sub(r"(_symint)?(_outf?|_)?$", "", word, count=1) for word in words} | set(words)

        def kept(line: re.Match[str]) -> str:
            is_unneeded = line[2].removesuffix("_native") not in named if line[2] else line[1] in unneeded
            return "" if is_unneeded else line[0]

        return _INCLUDE.sub(kept, header)

    def original(name: str) -> str:
        files = (Path(folder, name) for folder in cpp_extension.include_paths())
        return next((file.read_text("latin-1") for file in files if file.is_file()), "#error\n")

    # In PyTorch 2.13 a tensor's factories need autograd's nodes, which need the whole of those headers.
    reduced = set() if "autograd/node.h" in original("torch/csrc/autograd/variable.h") else unneeded
    return {
        **{name: trimmed(original(name)) for name in _TRIMMED},
        **{name: f"#include <{part}>\n" for name, part in _REDUCED_TO.items() if name in reduced},
        "torch/all.h": trimmed("".join(f"#include <{name}>\n" for name in f"{_STANDARD} {_ALL}".split())),
        "torch/python.h": _PYTHON,
    }
