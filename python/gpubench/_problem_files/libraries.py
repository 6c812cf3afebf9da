"""Finds the libraries that a compiled solution includes: CUTLASS, cuDNN and cuBLAS."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path


def _in_packages(pattern: str) -> list[Path]:
    return [path for folder in sys.path if folder for path in sorted(Path(folder).glob(pattern))]


def _headers(library: str, header: str, variable: str, patterns: list[str]) -> Path:
    from torch.utils.cpp_extension import CUDA_HOME

    homes = [os.environ.get(variable), CUDA_HOME, "/usr", "/usr/local", f"/usr/local/{library.lower()}"]
    folders = [path for pattern in patterns for path in _in_packages(pattern)]
    own = [Path(home, "include") for home in homes if home]
    for folder in [*own[: bool(homes[0])], *folders, *own, *Path("/usr/include").glob("*-linux-gnu")]:
        if (folder / header).is_file():
            return folder
    raise NotImplementedError(
        f"{library} is not installed; set {variable} to the folder that has include/{header}"
    )


def library_flags(sources: str, ld_flags: list[str]) -> tuple[list[Path], list[str]]:
    """The include folders that the sources need, and the linker's flags with those for the same libraries."""
    included = " ".join(re.findall(r'#\s*include\s*["<]([^">\n]+)', sources))
    folders, flags = [], list(ld_flags)
    if re.search(r"\b(cutlass|cute)/", included):
        patterns = ["cutlass_library/source/include", "flashinfer/data/cutlass/include"]
        headers = _headers("CUTLASS", "cutlass/cutlass.h", "CUTLASS_DIR", patterns)
        folders += [headers, headers.parent / "tools/util/include"]
    if "cudnn" in included:
        headers = _headers("cuDNN", "cudnn.h", "CUDNN_HOME", ["nvidia/cudnn/include"])
        # The compiler's own folders must keep their place in its order.
        folders += [] if headers.is_relative_to("/usr/include") else [headers]
        # PyTorch's own copy comes from a wheel, which has no link without the version.
        versioned = sorted(headers.parent.glob("lib*/libcudnn.so.*"))
        flags = [flag for flag in flags if flag != "-lcudnn"]
        flags += [f"-L{versioned[0].parent}", f"-l:{versioned[0].name}"] if versioned else ["-lcudnn"]
    flags += [f"-l{name}" for name in ("cublas", "cublasLt") if re.search(rf"\b{name}(_v2)?\.h", included)]
    if "-lcuda" in flags or re.search(r"\bcu[A-Z]\w+\(", sources):
        from torch.utils.cpp_extension import CUDA_HOME

        flags += [f"-L{CUDA_HOME}/lib64/stubs", "-lcuda"]
    return folders, flags
