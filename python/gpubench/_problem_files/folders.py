"""Finds the problems in a folder, and in a folder of solutions the one for a problem."""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import itertools
import operator
import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpubench._engine.errors import OpError, ProviderError
from gpubench._problem_files import kernelbench
from gpubench._problem_files.definitions import op_name
from gpubench._problem_files.documents import kind_of, listed, read_bytes, read_documents
from gpubench._user_op.digest import names_set

_MOST_FILES = 100_000
# How KernelBench names the kernels of a run.
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_0_kernel")
_NO_PROBLEMS = {
    "solution": "solutions, which are for --providers",
    "model solution": "solutions, which are for --providers",
    "fragment": "files that hold no problem",
    "activation": "files that hold no problem",
    "unknown": "files that hold no problem",
    "unread": "what is hidden, is linked, or is neither Python nor JSON",
}


@dataclass(frozen=True)
class Found:
    path: Path
    kind: str
    # A definition's own, the definitions that a workload or a solution is for, or what a Python file imports.
    names: tuple[str, ...] = ()
    is_damaged: bool = False

    @property
    def name(self) -> str:
        return self.names[0] if self.names and self.path.suffix.lower() != ".py" else ""


def _text_of(path: Path) -> str:
    """What can be read of a damaged file."""
    with contextlib.suppress(OpError):
        return read_bytes(str(path)).decode(errors="replace")
    return ""


def _defines_activation(node: ast.AST) -> bool:
    """A setting such as `activation = "relu"` does not, nor does a provider's import of an op's."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return not isinstance(node.value, ast.Constant) and "activation" in names_set(node)
    return (node.name if isinstance(node, ast.FunctionDef) else getattr(node, "asname", "")) == "activation"


def _identify_python(path: Path) -> Found:
    """A `fragment` is a helper if another file imports it, and otherwise a problem that is cut short."""
    try:
        tree = kernelbench.parse(str(path))
    except OpError:
        return Found(path, "model solution" if "ModelNew" in _text_of(path) else "fragment", is_damaged=True)
    names = kernelbench.globals_of(tree)
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    if "ModelNew" in names:
        kind = "model solution"
    elif {"Model", "get_inputs"} <= names or {"inputs", "reference"} <= names:
        kind = "python"
    elif defined & {*kernelbench.NAMES, "inputs", "reference"}:
        kind = "fragment"
    elif "activation" in names and any(map(_defines_activation, ast.walk(tree))):
        kind = "activation"
    elif _number(path) is not None:
        kind = "fragment"
    else:
        kind = "unknown"
    modules = [node.name for node in ast.walk(tree) if isinstance(node, ast.alias)]
    modules += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return Found(path, kind, tuple(".".join(modules).split(".")))


def _identify_json(path: Path) -> Found:
    try:
        documents = read_documents(str(path), "JSON")
    except OpError:
        # A damaged file keeps its place, so that the run says what is wrong with it.
        words, text = f"{path.stem} {path.parent.name}".lower(), _text_of(path)
        kind = "definition" if path.suffix.lower() == ".json" else "unknown"
        kind = next((kind for kind in ("workload", "solution", "definition") if kind in words), kind)
        # A spec has "op", and may have comments.
        keys = {'"sources"': "solution", '"uuid"': "workload", '"axes"': "definition", '"op"': "unknown"}
        kind = next((found for key, found in keys.items() if key in text), kind)
        key = "name" if kind == "definition" else "definition"
        names = re.findall(rf'"{key}"\s*:\s*"([^"]+)"', text)
        return Found(path, kind, tuple(dict.fromkeys(names)), is_damaged=True)
    if isinstance(documents[0].value, list) and documents[0].value:
        documents = documents[0].items()
    kind = kind_of(documents[0])
    if not kind or (kind == "workload" and documents[0].has("solution")):  # That is another harness's result.
        return Found(path, "unknown")
    key = "name" if kind == "definition" else "definition"
    names = [str(document.value[key]).strip() for document in documents if document.has(key)]
    return Found(path, kind, tuple(dict.fromkeys(filter(None, names))))


@functools.cache
def _identify(path: Path, _version: float) -> Found:
    return _identify_python(path) if path.suffix.lower() == ".py" else _identify_json(path)


def _in_order(path: Path) -> list[int | str]:
    """A key for natural order, in which 2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def survey(folder: str) -> list[Found]:
    """Everything in the folder. What it does not look into is `unread`."""
    found: list[Found] = []
    files: list[Path] = []
    seen = 0
    walk = os.walk(folder, onerror=lambda error: found.append(Found(Path(error.filename), "unread")))
    for parent, below, names in walk:
        if (seen := seen + len(names) + 1) > _MOST_FILES:
            raise OpError(f"{folder}: it is over the limit of {_MOST_FILES} files; name a folder within it")
        for path in [Path(parent, name) for name in below]:
            # Hidden folders and virtual environments hold no problems, and a great many files.
            if path.name[0] == "." or path.is_symlink() or os.path.exists(path / "pyvenv.cfg"):
                found.append(Found(path, "unread"))
                below.remove(path.name)
        below[:] = [name for name in below if name != "__pycache__"]
        files += [Path(parent, name) for name in names]
    for file in files:
        is_gone = not os.path.exists(file)  # as a link's target may be
        if re.fullmatch(r"(?is)[^.].*\.(py|jsonl?)", file.name) and (is_gone or file.is_file()):
            found.append(_identify(file, 0 if is_gone else file.stat().st_mtime))
        else:
            found.append(Found(file, "unread"))
    return sorted(found, key=lambda item: _in_order(item.path))


def _workload_for(definition: Found, workloads: list[Found], definitions: list[Found]) -> str:
    """The nearest workload that names the definition, has its file's name, or is alone with it."""
    is_alone = sum(item.path.parent == definition.path.parent for item in definitions) == 1

    def fits(workload: Found) -> bool:
        if workload.names:
            return definition.name in workload.names
        is_beside = is_alone and workload.path.parent == definition.path.parent
        return is_beside or workload.path.stem in (definition.name, definition.path.stem)

    fitting = [item.path for item in workloads if fits(item)]
    return str(_nearest(fitting, definition.path)[0]) if fitting else ""


def _nearest(paths: list[Path], to: Path) -> list[Path]:
    """Those that share the most folders with `to`, from the root and then by name from the end."""

    def shared(ours: tuple[str, ...], theirs: tuple[str, ...]) -> int:
        return len(list(itertools.takewhile(bool, map(operator.eq, ours, theirs))))

    def closeness(path: Path) -> tuple[int, int]:
        ours, theirs = path.parent.parts, to.parent.parts
        return shared(ours, theirs), shared(ours[::-1], theirs[::-1])

    best = max(map(closeness, paths))
    return [path for path in paths if closeness(path) == best]


def _left_out(folder: str, others: list[Found], served: dict[str, set[str]]) -> list[str]:
    """`served` has the definitions that each workload's file gives cases to."""
    groups = collections.defaultdict(list)
    for item in others:
        name, own = os.path.relpath(item.path, folder), served.get(str(item.path))
        if item.kind != "workload":
            groups[_NO_PROBLEMS[item.kind]].append(name)
        elif own is None or set(item.names) - own:
            lines = "" if own is None else f" for {listed(sorted(set(item.names) - own))}"
            groups["workloads that no definition takes"].append(name + lines)
    return [f"{folder}: left out {what}: {listed(names)}" for what, names in groups.items()]


def members_of(folder: str, workload: str) -> tuple[list[str], list[str]]:
    """The sources of a folder's problems, each with a name of its own, and notices that name all the rest."""
    found = survey(folder)
    imported = {name for item in found if item.path.suffix.lower() == ".py" for name in item.names}
    helpers = {name for item in found if item.kind == "python" for name in item.names}
    problems: list[Found] = []
    others: list[Found] = []
    for item in found:
        is_cut_short = item.kind == "fragment" and item.path.stem not in imported
        is_activation = item.kind == "activation" and item.path.stem not in helpers
        is_problem = is_cut_short or is_activation or item.kind in ("python", "definition")
        (problems if is_problem else others).append(item)
    if not problems:
        cause = f"{folder}: expected KernelBench problems, definitions or ops in this folder, and found none"
        raise OpError("; ".join([cause, *_left_out(folder, others, {})]))
    workloads = [item for item in others if item.kind == "workload"]
    definitions = [item for item in problems if item.kind == "definition"]
    if workload and not definitions:
        raise OpError(f"{folder}: --workload is for definitions, and this folder has none")
    names = [op_name(item.name or item.path.stem) for item in problems]
    repeats = collections.Counter(names)
    sources, served = [], collections.defaultdict(set)
    for item, name in zip(problems, names, strict=True):
        if re.search("[\t\udc80-\udcff]", str(item.path)):
            raise OpError(f"the path {str(item.path)!a} has a tab or is not UTF-8; rename it")
        if repeats[name] > 1:
            parts = item.path.relative_to(folder).with_suffix("").parts
            name = op_name(".".join(parts).removesuffix(".definition"))
        own = (workload or _workload_for(item, workloads, definitions)) if item.kind == "definition" else ""
        served[own].add(item.name)
        sources.append("\t".join([str(item.path), own, name]))
    return sources, _left_out(folder, others, served)


def _level(path: Path) -> int | None:
    found = _GENERATED.fullmatch(path.stem) or re.fullmatch(r"level_?([0-9]+)", path.parent.name)
    return int(found[1]) if found else None


def _number(path: Path) -> int | None:
    """A KernelBench problem's number, from its file's name or a solution's."""
    generated, own = _GENERATED.fullmatch(path.stem), re.match(r"[0-9]+(?=_|$)", path.stem)
    return int(generated[2]) if generated else int(own[0]) if own else None


def _models_for(problem: Path, found: list[Found], kind: str) -> list[Path]:
    files = [item.path for item in found if item.kind == kind]
    files = [file for file in files if len({_level(file), _level(problem)} - {None}) < 2]
    named = [file for file in files if file.stem == problem.stem]
    return named or [file for file in files if _number(file) == _number(problem) is not None]


def solution_in(folder: str, problem: str, definition: str | None) -> str:
    """`definition` is the name in a JSON problem."""
    path, solutions = Path(problem), survey(folder)
    if definition is not None:
        own = [item for item in solutions if item.kind == "solution"]
        fitting = [item.path for item in own if item.name == definition and definition]
        fitting = fitting or [item.path for item in own if not item.name and item.path.parent == path.parent]
    else:
        # A fragment in a solution's place gets the error that says what it lacks.
        fitting = _models_for(path, solutions, "model solution") or _models_for(path, solutions, "fragment")
    if not fitting:
        damaged = [item.path.name for item in solutions if item.is_damaged and not item.names]
        doubt = f", unless it is a file that cannot be read: {listed(damaged)}" if damaged else ""
        raise NotImplementedError(f"{folder} has no solution to this problem{doubt}")
    nearest = _nearest(fitting, path)
    if len(nearest) > 1:
        names = ", ".join(str(item.relative_to(folder)) for item in nearest[:4])
        raise ProviderError(
            f"{folder} has {len(nearest)} solutions to this problem, such as {names}; keep one"
        )
    return str(nearest[0])
