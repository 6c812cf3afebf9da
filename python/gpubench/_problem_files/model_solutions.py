"""A solution to a KernelBench problem: a file with a class `ModelNew`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gpubench._errors import ProviderError
from gpubench._functions import importing_provider, solve_with
from gpubench._problem import Problem, Solution
from gpubench._problem_files.documents import read_bytes
from gpubench._problem_files.inline import building_inline
from gpubench._problem_files.kernelbench import ModelCase, calling, run_with
from gpubench._problem_files.own_kernels import defines_kernels
from gpubench._problem_files.problem import ProblemOfFile
from gpubench._user_op.loading import siblings_of

_T = TypeVar("_T")
_Test = Callable[[_T, _T], bool]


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


def _is_reordered(first: Tensor, second: Tensor) -> bool:
    return first.numel() == second.numel() and torch.equal(*(t.flatten().sort()[0] for t in (first, second)))


def _match_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, int]:
    """For each parameter that stands for one of the reference's weights, that weight's position.

    The same seed nearly always gives it the same values. Failing that, its name or its turn decides.
    """
    own = dict(model.named_parameters())
    free = dict(enumerate(weights.items()))

    def pair(tensors_fit: _Test[Tensor], names_fit: _Test[str] = lambda *_: True) -> dict[str, int]:
        pairs = {}
        for name, mine in list(own.items()):
            for position, (other, weight) in free.items():
                if mine.dtype == weight.dtype and names_fit(name, other) and tensors_fit(mine, weight):
                    pairs[name] = position
                    del own[name], free[position]
                    break
        return pairs

    positions = pair(torch.equal, operator.eq) | pair(torch.equal)
    pair(_is_reordered)  # It has the right values already.
    positions |= pair(Tensor.is_same_size, operator.eq)
    positions |= pair(Tensor.is_same_size, lambda a, b: a.rpartition(".")[2] == b.rpartition(".")[2])
    positions |= pair(Tensor.is_same_size)
    values = list(weights.values())
    for name, position in list(positions.items()):
        parameter = model.get_parameter(name)
        parameter.data.copy_(values[position])
        if parameter.stride() != values[position].stride():
            del positions[name]  # It keeps the layout that it chose.
    return positions


def solve_with_model(path: str, class_name: str, problem: Problem) -> Solution:
    case = (
        problem.case if isinstance(problem, ProblemOfFile) and isinstance(problem.case, ModelCase) else None
    )
    # The module that builds extensions is slow to import.
    building = building_inline() if b"cpp_extension" in read_bytes(path) else contextlib.nullcontext()
    with building:
        with importing_provider():
            kind = getattr(_load(path, case), class_name, None)
        if kind is None:
            raise ProviderError(f"{path}: expected a class {class_name}")
        if case is None:
            return solve_with(kind, problem)
        with siblings_of(path):
            model = case.construct(kind)
    call = calling(model, _match_weights(model, case.weights), case.weight_count)
    return Solution(
        lambda inputs, _outputs: call(*problem.arguments(inputs)),
        forward_only=True,
        defines_kernels=defines_kernels(read_bytes(path).decode(errors="replace")),
        in_place=getattr(model, "in_place", False) is True,
    )
