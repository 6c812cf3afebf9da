"""A solution to a KernelBench problem: a file with a class `ModelNew`."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import json
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from gpubench._engine.errors import ProviderError, WrongResultError
from gpubench._engine.problem import Function, Problem, Solution, Tensors
from gpubench._problem_files.documents import read_bytes
from gpubench._problem_files.kernelbench import ModelCase, calling, run_with
from gpubench._problem_files.problem import ProblemOfFile, defines_kernels
from gpubench._problem_files.weights import match_weights
from gpubench._providers.extension_build import build, flags_for_nvcc, split_flags, write_sources
from gpubench._providers.functions import importing_provider, is_triton_kernel, solve_with
from gpubench._user_op.loading import siblings_of

_CPP_HEADERS = ("torch/extension.h",)
_CUDA_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")


def _with_origin(source: str, path: str) -> str:
    """Tells the compiler at which line of the Python file the source is written."""
    own = [line.strip() for line in source.split("\n")]
    all_lines = [line.strip() for line in linecache.getlines(path)]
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
        flags=split_flags(flags),
        include_dirs=[Path(item) for item in given.get("extra_include_paths") or ()],
    )


@contextlib.contextmanager
def building_inline(builds: list[bool]) -> Iterator[None]:
    """Replaces `load_inline`, so that builds are cached by contents and errors name the user's lines.

    `builds` gets whether each one succeeded, since a solution may swallow the error.
    """
    from torch.utils import cpp_extension

    signature = inspect.signature(cpp_extension.load_inline)

    def load_inline(*arguments: Any, **keywords: Any) -> ModuleType:
        builds.append(False)
        module = _build(signature.bind(*arguments, **keywords).arguments, sys._getframe(1).f_code.co_filename)
        builds[-1] = True
        return module

    with mock.patch.object(cpp_extension, "load_inline", load_inline):
        yield


def requiring_a_launch(function: Function, module: ModuleType) -> Function:
    """Makes the first call fail unless it runs one of the module's Triton kernels. It is for the CPU."""
    kernels = [item for item in vars(module).values() if is_triton_kernel(item)]
    has_launched = False

    def noting(run: Function) -> Function:
        def noted(*arguments: Any, **keywords: Any) -> Any:
            nonlocal has_launched
            result = run(*arguments, **keywords)
            has_launched = True
            return result

        return noted

    def call(*arguments: Any) -> Any:
        if has_launched:
            return function(*arguments)
        with contextlib.ExitStack() as stack:
            for kernel in kernels:
                stack.enter_context(mock.patch.object(kernel, "run", noting(kernel.run)))
            result = function(*arguments)
        if not has_launched:
            raise WrongResultError("it defines a kernel, but ran none of its own", "fallback")
        return result

    return call


def _inherited(problem: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in problem.items() if not name.startswith("__") and name != "ModelNew"
    }


def _load(path: str, case: ModelCase | None) -> ModuleType:
    """As in KernelBench, the file sees the problem's globals. Its own copies of a size follow --param."""
    if case is None:
        return run_with(path, (), lambda _, value: value, {}, None)

    def value_of(name: str, value: Any) -> Any:
        is_copy = type(value) is type(case.unchanged_sizes[name]) and value == case.unchanged_sizes[name]
        return case.changes[name] if is_copy else value

    return run_with(path, case.changes, value_of, _inherited(vars(case.module)), case.module.__name__)


def build_model_solution(path: str, problem_path: str) -> None:
    """Runs the file, and if need be its constructor, only for the sake of their calls of `load_inline`."""
    if b"load_inline" not in read_bytes(path):
        return
    problem = vars(run_with(problem_path, (), lambda _, value: value, {}, None)) if problem_path else {}
    builds: list[bool] = []
    with building_inline(builds):
        module = run_with(path, (), lambda _, value: value, _inherited(problem), None)
        if not builds:
            with siblings_of(path), torch.device("meta"):
                module.ModelNew(*problem.get("get_init_inputs", list)())


def solve_with_model(path: str, class_name: str, problem: Problem) -> Solution:
    of_file = problem.case if isinstance(problem, ProblemOfFile) else None
    case = of_file if isinstance(of_file, ModelCase) else None
    if case and (path, class_name) in case.solutions:
        return case.solutions[path, class_name]
    source = read_bytes(path).decode(errors="replace")
    builds: list[bool] = []
    # The module that builds extensions is slow to import.
    with building_inline(builds) if "cpp_extension" in source else contextlib.nullcontext():
        with importing_provider():
            module = _load(path, case)
        if (kind := getattr(module, class_name, None)) is None:
            raise ProviderError(f"{path}: expected a class {class_name}")
        if case is None:
            return solve_with(kind, problem)
        with siblings_of(path):
            model, prepared, varied = case.construct(kind)
    positions = match_weights(model, case.weights, prepared, varied)
    buffers = [name for name, _ in model.named_buffers() if name in positions]
    function = calling(model, positions, case.weight_count, buffers)
    has_kernels = defines_kernels(source) or (bool(builds) and not any(builds))
    if not problem.on_gpu and has_kernels and not any(builds):
        function = requiring_a_launch(function, module)
    arguments, has_backward = problem.arguments, problem.mode != "fwd"

    def call(inputs: Tensors, _outputs: Tensors) -> Any:
        with torch.set_grad_enabled(has_backward):
            return function(*arguments(inputs))

    names = list(case.varied)
    listed = ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")
    assumption = f"The weights that start as constants were given random values: {listed}."
    case.solutions[path, class_name] = Solution(
        call,
        forward_only=True,
        in_place=getattr(model, "in_place", False) is True,
        defines_kernels=has_kernels,
        assumption=assumption if names else "",
    )
    return case.solutions[path, class_name]
