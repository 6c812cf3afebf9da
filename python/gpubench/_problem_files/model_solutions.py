"""A solution to a KernelBench problem: a file with a class `ModelNew`."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any

import torch

from gpubench._errors import ProviderError
from gpubench._functions import importing_provider, solve_with
from gpubench._problem import Problem, Solution, Tensors
from gpubench._problem_files.documents import read_bytes
from gpubench._problem_files.inline import building_inline
from gpubench._problem_files.kernelbench import ModelCase, calling, run_with
from gpubench._problem_files.own_kernels import defines_kernels, requiring_a_launch
from gpubench._problem_files.problem import ProblemOfFile
from gpubench._problem_files.weights import match_weights
from gpubench._user_op.loading import siblings_of


def _load(path: str, case: ModelCase | None) -> ModuleType:
    """As in KernelBench, the file sees the problem's globals. Its own copies of a size follow --param."""
    if case is None:
        return run_with(path, (), lambda _, value: value, {}, None)

    def value_of(name: str, value: Any) -> Any:
        is_copy = type(value) is type(case.unchanged_sizes[name]) and value == case.unchanged_sizes[name]
        return case.changes[name] if is_copy else value

    inherited = {name: value for name, value in vars(case.module).items() if not name.startswith("__")}
    inherited.pop("ModelNew", None)
    return run_with(path, case.changes, value_of, inherited, case.module.__name__)


def solve_with_model(path: str, class_name: str, problem: Problem) -> Solution:
    case = (
        problem.case if isinstance(problem, ProblemOfFile) and isinstance(problem.case, ModelCase) else None
    )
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
    case.solutions[path, class_name] = Solution(
        call,
        forward_only=True,
        in_place=getattr(model, "in_place", False) is True,
        defines_kernels=has_kernels,
        assumption=f"The weights that start as constants were given random values: {listed}."
        if names
        else "",
    )
    return case.solutions[path, class_name]
