"""Stands in for `load_inline`, so that builds are cached by contents and errors name the user's lines."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import inspect
import json
import linecache
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from gpubench._extensions import build, cache_folder

_CPP_HEADERS = ("torch/extension.h",)
_CUDA_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")


def write_sources(files: Mapping[str, str]) -> Path:
    """Gives a folder of the cache that holds these files. Other processes may be writing the same."""
    digest = hashlib.sha256(json.dumps(sorted(files.items())).encode()).hexdigest()[:16]
    folder = cache_folder() / f"sources_{digest}"
    for name, text in files.items():
        file, data = folder / name, text.encode(errors="replace")
        if not file.is_file() or file.read_bytes() != data:
            file.parent.mkdir(parents=True, exist_ok=True)
            unfinished = file.with_name(f"{file.name}.{os.getpid()}")
            unfinished.write_bytes(data)
            unfinished.replace(file)
    return folder


def _with_origin(source: str, path: str) -> str:
    """Tells the compiler at which line of the Python file the source is written."""
    own, all_lines = (
        [line.strip() for line in text] for text in (source.split("\n"), linecache.getlines(path))
    )
    matcher = difflib.SequenceMatcher(lambda line: len(line) < 2, own, all_lines, autojunk=False)
    match = matcher.find_longest_match()
    if any(own[match.a : match.a + match.size]):
        first = match.b - match.a
    else:
        first = next((at for at, line in enumerate(all_lines) if own[0] and own[0] in line), -1)
    return f"#line {first + 1} {json.dumps(path, ensure_ascii=False)}\n{source}" if first >= 0 else source


def _text(sources: str | Sequence[str] | None, headers: Sequence[str], path: str) -> str:
    listed = [sources] if isinstance(sources, str) else sources or []
    lines = [*(f"#include <{header}>" for header in headers), *(_with_origin(item, path) for item in listed)]
    return "\n".join(lines) + "\n"


def _build(given: Mapping[str, Any], path: str) -> ModuleType:
    implicit = not given.get("no_implicit_headers")
    main = _text(given["cpp_sources"], _CPP_HEADERS * implicit, path)
    if (functions := given.get("functions")) is not None:
        main += '#line 1 "the bindings that load_inline adds"\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {\n'
        for name in dict.fromkeys([functions] if isinstance(functions, str) else functions):
            main += f'm.def("{name}", torch::wrap_pybind_function({name}));\n'
        main += "}\n"
    files = {"main.cpp": main}
    flags = [*(given.get("extra_cflags") or ()), *(given.get("extra_ldflags") or ())]
    if given.get("cuda_sources"):
        files["cuda.cu"] = _text(given["cuda_sources"], _CUDA_HEADERS * implicit, path)
        flags = flags_for_nvcc(given.get("extra_cflags") or (), given.get("extra_cuda_cflags") or ())
        flags += given.get("extra_ldflags") or ()
    folder = write_sources(files)
    return build(
        [folder / name for name in files],
        name=given["name"],
        flags=[word for flag in flags for word in shlex.split(flag)],
        include_dirs=[Path(item) for item in given.get("extra_include_paths") or ()],
    )


def flags_for_nvcc(cflags: Sequence[str], cuda_cflags: Sequence[str]) -> list[str]:
    """One list serves both compilers, so of the C++ flags it has those that nvcc knows too."""
    return [*(flag for flag in cflags if flag.startswith(("-I", "-D", "-U"))), *cuda_cflags]


@contextlib.contextmanager
def building_inline(builds: list[bool]) -> Iterator[None]:
    """Notes of each build whether it succeeded, since a solution may swallow the error."""
    from torch.utils import cpp_extension

    signature = inspect.signature(cpp_extension.load_inline)

    def load_inline(*arguments: Any, **keywords: Any) -> ModuleType:
        builds.append(False)
        module = _build(signature.bind(*arguments, **keywords).arguments, sys._getframe(1).f_code.co_filename)
        builds[-1] = True
        return module

    with mock.patch.object(cpp_extension, "load_inline", load_inline):
        yield
