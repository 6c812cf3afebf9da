"""A solution's JSON file: sources in Python, Triton, C++ or CUDA, and the function to call."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import torch

from gpubench._engine.errors import ProviderError, require
from gpubench._engine.problem import FILLED, Function, Problem, Solution, Tensors, require_gpu
from gpubench._problem_files.definition_case import DefinitionCase
from gpubench._problem_files.documents import Node, read_document
from gpubench._problem_files.problem import ProblemOfFile, defines_kernels
from gpubench._providers.extension_build import (
    SOURCE_SUFFIXES,
    build,
    cuda_home,
    flags_for_nvcc,
    split_flags,
    write_sources,
)
from gpubench._providers.functions import importing_provider
from gpubench._user_op.loading import siblings_of

_ON_THE_HOST_TOO = ("python", "pytorch", "cpp")
# What SOL-ExecBench gives nvcc unless a solution says otherwise.
_USUAL_CUDA_FLAGS = ["-O3", "--use_fast_math"]


class _Solution:
    def __init__(self, path: str) -> None:
        root = read_document(path, "solution", 'a solution, which is a JSON object with "spec" and "sources"')
        self.name, self.definition = root.get("name", "solution").of(str), root.get("definition", "").of(str)
        self._spec = spec = root["spec"]
        self.languages = spec["languages"].texts() if spec.has("languages") else [spec["language"].of(str)]
        self.fills_outputs = spec.get("destination_passing_style", True).of(bool)
        self._files = dict(self._source(item) for item in root["sources"].items())
        file, _, self._function = spec["entry_point"].of(str).strip().partition("::")
        self._entry = PurePosixPath(file)
        if not self._function or str(self._entry) not in self._files:
            raise spec["entry_point"].unexpected(
                f"FILE::FUNCTION with one of the files {', '.join(self._files)}"
            )
        self.is_sol = spec.has("languages")  # SOL-ExecBench's format, and not flashinfer-bench's
        self.defines_kernels = any(map(defines_kernels, self._files.values()))

    @staticmethod
    def _source(node: Node) -> tuple[str, str]:
        name = PurePosixPath(node["path"].of(str))
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise node["path"].unexpected("a relative path without ..")
        beside = Path(node.path).parent / name
        if not node.has("content") and beside.is_file():
            return str(name), beside.read_text(errors="replace")
        return str(name), node["content"].of(str)

    @functools.cached_property
    def function(self) -> Function | Exception:
        """A failure is kept too, or every case would compile it again."""
        folder = write_sources(self._files)
        try:
            with importing_provider():
                module = self._import(folder) if self._entry.suffix == ".py" else self._compile(folder)
        except ProviderError as error:
            return ProviderError(str(error).replace(f"{folder}{os.sep}", ""), error.failure)
        found: Function | None = getattr(module, self._function, None)
        return found or self._spec["entry_point"].error(f"{self._entry} has no function {self._function}")

    def _import(self, folder: Path) -> ModuleType:
        """Its files may import each other as a package's do, or as a script's."""
        package = sys.modules.setdefault(f"gpubench_{folder.name}", ModuleType(f"gpubench_{folder.name}"))
        package.__path__ = [str(folder)]
        top = next((name for name in self._files if "/" not in name), self._entry)
        with siblings_of(str(folder / top)), siblings_of(str(folder / self._entry)):
            return importlib.import_module(".".join([package.__name__, *self._entry.with_suffix("").parts]))

    def _compile(self, folder: Path) -> Any:
        sources = [folder / name for name in self._files if name.endswith(SOURCE_SUFFIXES)]
        text = "\n".join(self._files.values())
        options = self._spec.get("compile_options", {})
        cflags, ld_flags = options.get("cflags", []).texts(), options.get("ld_flags", []).texts()
        if any(source.suffix == ".cu" for source in sources):
            cuda_cflags = options.get("cuda_cflags", _USUAL_CUDA_FLAGS * self.is_sol).texts()
            cflags = flags_for_nvcc(cflags, cuda_cflags)
        include_dirs, ld_flags = _library_flags(text, split_flags(ld_flags))
        uses_torch = self.is_sol or re.search(r"PYBIND11_MODULE|TORCH_LIBRARY", text)
        binding = self._spec.get("binding", "torch" if uses_torch else "tvm-ffi").choice("torch", "tvm-ffi")
        if binding == "torch":
            flags = [*split_flags(cflags), *ld_flags]
            return build(sources, name="solution", flags=flags, include_dirs=[folder, *include_dirs])
        return _build_with_tvm(folder, sources, include_dirs, ld_flags)


def _build_with_tvm(folder: Path, sources: list[Path], include_dirs: list[Path], ld_flags: list[str]) -> Any:
    builder = require("tvm_ffi.cpp", "apache-tvm-ffi")
    try:
        library = builder.build(
            folder.name,
            cpp_files=[str(source) for source in sources if source.suffix != ".cu"],
            cuda_files=[str(source) for source in sources if source.suffix == ".cu"],
            extra_include_paths=[str(item) for item in (folder, *include_dirs)],
            extra_ldflags=ld_flags,
            build_directory=str(folder / "build"),
        )
    except RuntimeError as error:
        lines = [line for line in str(error).splitlines() if f"-I{folder}" not in line]
        raise ProviderError("it does not compile:\n" + "\n".join(lines[:100]), "compile") from None
    return importlib.import_module("tvm_ffi").load_module(library)


@functools.cache
def _read(path: str, _version: int) -> _Solution:
    return _Solution(path)


def read_solution(path: str) -> _Solution:
    return _read(path, os.stat(path).st_mtime_ns)


def solve_with_json(path: str, problem: Problem) -> Solution:
    solution = read_solution(path)
    of_file = problem if isinstance(problem, ProblemOfFile) else None
    case = of_file.case if of_file and isinstance(of_file.case, DefinitionCase) else None
    if case and case.schema.name and solution.definition.strip() not in ("", case.schema.name):
        raise NotImplementedError(f"it solves the definition {solution.definition}")
    if solution.fills_outputs and problem.mode != "fwd":
        raise NotImplementedError("it fills its outputs, so it has no backward")
    if not all(language.lower() in _ON_THE_HOST_TOO for language in solution.languages):
        require_gpu(problem)
    if isinstance(solution.function, Exception):
        raise solution.function
    function = solution.function
    arguments = of_file.all_arguments if of_file else problem.arguments
    aliases = of_file.aliases if of_file else {}
    # A trace may declare more outputs than its reference gives. Those are not judged.
    judged = len(problem.outputs) + len(aliases)
    unjudged = case.schema.outputs[judged:] if case and problem.mode == "fwd" else []
    scratch = [
        torch.empty(case.shape_of(item) or (), dtype=item.dtype, device=problem.device)
        for item in unjudged
        if case and solution.fills_outputs
    ]

    def fill(inputs: Tensors, outputs: Tensors) -> Any:
        rest = iter(outputs)
        targets = [inputs[aliases[at]] if at in aliases else next(rest) for at in range(judged)]
        function(*arguments(inputs), *targets, *scratch)
        return FILLED

    def give(inputs: Tensors, _outputs: Tensors) -> Any:
        result = function(*arguments(inputs))
        if result is None and problem.outputs:
            raise ProviderError(
                'it returned None, although its "destination_passing_style" is false', "values"
            )
        if case and isinstance(result, dict):
            result = [result[item.name] for item in case.schema.outputs if item.name in result]
        return result[:judged] if unjudged and isinstance(result, tuple | list) else result

    details = {"solution": solution.name, "language": ", ".join(solution.languages)}
    return Solution(
        fill if solution.fills_outputs else give,
        forward_only=True,
        defines_kernels=solution.defines_kernels,
        needs_zeros=solution.is_sol and solution.fills_outputs,
        details=lambda: details,
    )


def _in_packages(pattern: str) -> list[Path]:
    return [path for folder in sys.path if folder for path in sorted(Path(folder).glob(pattern))]


def _headers(library: str, header: str, variable: str, patterns: list[str]) -> Path:
    homes = [os.environ.get(variable), cuda_home(), "/usr", "/usr/local", f"/usr/local/{library.lower()}"]
    folders = [path for pattern in patterns for path in _in_packages(pattern)]
    own = [Path(home, "include") for home in homes if home]
    for folder in [*own[: bool(homes[0])], *folders, *own, *Path("/usr/include").glob("*-linux-gnu")]:
        if (folder / header).is_file():
            return folder
    raise NotImplementedError(
        f"{library} is not installed; set {variable} to the folder that has include/{header}"
    )


def _library_flags(sources: str, ld_flags: list[str]) -> tuple[list[Path], list[str]]:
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
        flags += [f"-L{cuda_home()}/lib64/stubs", "-lcuda"]
    return folders, flags
