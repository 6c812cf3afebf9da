"""Tells by its contents what a file is, and opens it as an op or as a provider."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpubench._engine.errors import OpError, ProviderError
from gpubench._engine.problem import Function, Problem, Solution
from gpubench._problem_files import kernelbench
from gpubench._problem_files.definitions import DefinitionProblem
from gpubench._problem_files.documents import read_bytes
from gpubench._problem_files.folders import members_of, solution_in
from gpubench._problem_files.formula import FormulaOp, describe_row_kernel
from gpubench._problem_files.problem import Case, ProblemFile, ProblemOfFile
from gpubench._user_op.definition import Definition
from gpubench._user_op.errors import Location
from gpubench._user_op.instance import Point
from gpubench._user_op.op import UserOp


class _Folder(ProblemFile):
    format = "folder"

    def __init__(self, path: str, workload: str) -> None:
        super().__init__(Path(path).name, path, "", "", [])
        sources, self._notices = members_of(path, workload)
        self._members = {source: open_op(source) for source in sources}

    def describe(self) -> dict[str, Any]:
        members = [op.describe() | {"source": source} for source, op in self._members.items()]
        return super().describe() | {"members": members, "notices": self._notices}


class _Broken(ProblemFile):
    """A problem of a folder that cannot be read. Its rows say why, and the others still run."""

    format = "broken"

    def __init__(self, name: str, path: str, error: OpError) -> None:
        self.default_dtype = "fp32" if path.lower().endswith(".py") else None
        super().__init__(name, path, "unreadable", "", [])
        self._cause = str(error)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"unreadable": True}

    def case(self, params: dict[str, Any], point: Point) -> Case:
        raise OpError(self._cause)


def _open_file(path: str, workload: str, name: str) -> UserOp:
    is_json = read_bytes(path).translate(None, b"\0\xef\xbb\xbf\xfe\xff").lstrip()[:1] in (b"{", b"[")
    if is_json or Path(path).suffix.lower() in (".json", ".jsonl"):
        return DefinitionProblem(path, workload, name)
    if workload:
        raise Location(path).error(
            "--workload is for a definition's JSON file; --param gives this one's cases"
        )
    try:
        tree = kernelbench.parse(path)
    except OpError as error:
        if Path(path).suffix.lower() == ".py":
            raise
        raise OpError(
            f"{error}; expected an op or a KernelBench problem in Python, or a definition in JSON"
        ) from None
    names = kernelbench.globals_of(tree)
    if not {"inputs", "reference"} <= names:
        if "ModelNew" in names and "Model" not in names:
            raise Location(path).error(
                "expected a problem, found a solution with `ModelNew`; give that as --providers"
            )
        has_only_a_model = "Model" in names and not names & {"inputs", "reference"}
        if has_only_a_model or names.intersection(kernelbench.NAMES[1:]):
            return kernelbench.KernelBenchProblem(path, tree, name)
    return FormulaOp.load(path, name) or UserOp(Definition.load(path, name))


def open_op(source: str) -> UserOp:
    """A source is a path. After a tab each, a workload's path and the op's name in its folder may follow."""
    path, workload, name = (*source.split("\t"), "", "")[:3]
    if os.path.isdir(path):
        return _Folder(path, workload)
    try:
        return _open_file(path, workload, name)
    except OpError as error:
        if not name:
            raise
        return _Broken(name, path, error)


def load_and_describe(source: str, ops: dict[str, UserOp], example: bool = False) -> dict[str, Any]:
    """Adds the op at `source` to `ops` unless it is there. A broken op is described by its error.

    After three tabs, the source may have the case, in JSON, whose functor is wanted.
    """
    source, _, case = source.partition("\t\t\t")
    try:
        if source not in ops:
            ops[source] = open_op(source)
        if isinstance(op := ops[source], FormulaOp):
            return op.describe() | ({"functor": op.functor(**json.loads(case))} if case else {})
        if case:
            return op.describe() | {"row_kernel": describe_row_kernel(op, json.loads(case))}
        return op.describe() | ({"example": op.example()} if example else {})
    except OpError as error:
        return {"error": str(error)}


def open_provider(source: str | Function | Solution, problem: Problem) -> Solution:
    """A solution in another harness's format, or any of gpubench's own kinds of Python provider."""
    from gpubench._providers.kinds import solve  # Describing an op does not need the providers.

    is_solution = isinstance(source, str) and _is_solution(source, problem)
    return _solve_with_solution(str(source), problem) if is_solution else solve(source, problem)


def _is_solution(source: str, problem: Problem) -> bool:
    """`FILE.py:CLASS` is one if the class is to be made as a KernelBench problem's `Model` is."""
    place, _, name = source.rpartition(":")
    if isinstance(problem, ProblemOfFile) and problem.file.format == "kernelbench" and place.endswith(".py"):
        return re.search(rb"(?m)^class %b\b" % re.escape(name).encode(), Path(place).read_bytes()) is not None
    return source.endswith((".py", ".json", "/"))


def _solve_with_solution(source: str, problem: Problem) -> Solution:
    from gpubench._problem_files.json_solutions import solve_with_json
    from gpubench._problem_files.model_solutions import solve_with_model

    try:
        if source.endswith("/"):
            if not isinstance(problem, ProblemOfFile):
                raise NotImplementedError("a folder of solutions needs a KernelBench problem or a definition")
            file = problem.file
            definition = file.schema.name if isinstance(file, DefinitionProblem) else None
            source = solution_in(source, file.definition.path, definition)
            solution = _solve_with_solution(source, problem)
            return replace(solution, details=lambda: solution.details() | {"file": source})
        if source.endswith(".json"):
            return solve_with_json(source, problem)
        path, _, name = (source, "", "ModelNew") if source.endswith(".py") else source.rpartition(":")
        return solve_with_model(path, name, problem)
    except OpError as error:  # The problem is not to blame.
        raise ProviderError(str(error)) from None
