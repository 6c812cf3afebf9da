"""Finds the problems in a folder, and in a folder of solutions the one for a problem."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpubench._errors import ProviderError
from gpubench._problem_files.definitions import op_name
from gpubench._problem_files.documents import kind_of, read_bytes, read_documents
from gpubench._user_op import OpError

_MOST_FILES = 100_000
# How KernelBench names the kernels of a run.
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_0_kernel")


@dataclass(frozen=True)
class Found:
    path: Path
    kind: str
    definition: str = ""  # the name that a definition has, or that a workload or a solution is for


def _python_kind(text: str) -> str:
    def defines(name: str) -> bool:
        return re.search(rf"^(?:class|def) {name}\b|^{name} *=", text, re.MULTILINE) is not None

    if defines("ModelNew"):
        return "model solution"
    is_problem = (defines("Model") and defines("get_init_inputs")) or defines("get_inputs")
    return "python" if is_problem or (defines("inputs") and defines("reference")) else ""


@functools.cache
def _identify(path: Path, _version: int) -> Found:
    if path.suffix.lower() == ".py":
        return Found(path, _python_kind(read_bytes(str(path)).decode("utf-8-sig", "replace")))
    try:
        document = read_documents(str(path), "JSON")[0]
    except OpError:
        # A damaged file keeps its place, so that the run says what is wrong with it.
        words = path.stem.lower() + " " + path.parent.name.lower()
        kind = next((kind for kind in ("workload", "solution", "definition") if kind in words), "")
        text = read_bytes(str(path)).decode(errors="replace")
        keys = {'"sources"': "solution", '"uuid"': "workload", '"axes"': "definition"}
        kind = next((found for key, found in keys.items() if key in text), kind)
        key = "name" if kind == "definition" else "definition"
        name = re.search(rf'"{key}"\s*:\s*"([^"]*)"', text)
        return Found(path, kind, name[1] if name else "")
    kind = kind_of(document)
    if kind == "workload" and document.has("solution"):
        return Found(path, "")  # These are the results of another harness.
    name = document.value.get("name" if kind == "definition" else "definition") if kind else None
    return Found(path, kind, name.strip() if isinstance(name, str) else "")


def _in_order(path: Path) -> list[int | str]:
    """2 comes before 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def survey(folder: str) -> list[Found]:
    files: list[Path] = []
    seen = 0
    for parent, below, names in os.walk(folder):
        # Hidden folders and virtual environments hold no problems, and a great many files.
        below[:] = [
            name for name in below if name[0] != "." and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        if (seen := seen + len(names) + 1) > _MOST_FILES:
            raise OpError(f"{folder}: it is over the limit of {_MOST_FILES} files; name a folder within it")
        files += [Path(parent, name) for name in names if re.fullmatch(r"(?i)[^.].*\.(py|jsonl?)", name)]
    found = []
    for file in sorted(filter(Path.is_file, files), key=_in_order):
        try:
            found.append(_identify(file, file.stat().st_mtime_ns))
        except OpError:  # It is too large to be one of ours, or cannot be read.
            continue
    return [item for item in found if item.kind]


def _workload_for(definition: Found, workloads: list[Found], definitions: list[Found]) -> str:
    """One that names it, has its file's name, or is alone with it in a folder. The nearest wins."""
    is_alone = sum(item.path.parent == definition.path.parent for item in definitions) == 1
    fitting = [
        item.path
        for item in workloads
        if (
            item.definition == definition.definition
            if item.definition
            else item.path.stem in (definition.definition, definition.path.stem)
            or (is_alone and item.path.parent == definition.path.parent)
        )
    ]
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


def members_of(folder: str, workload: str) -> list[str]:
    """The sources of a folder's problems. Each has a name of its own."""
    found = survey(folder)
    problems = [item for item in found if item.kind in ("python", "definition")]
    if not problems:
        raise OpError(
            f"{folder}: expected KernelBench problems, definitions or ops in this folder, and found none"
        )
    workloads = [item for item in found if item.kind == "workload"]
    definitions = [item for item in problems if item.kind == "definition"]
    names = [op_name(item.definition or item.path.stem) for item in problems]
    repeats = collections.Counter(names)
    sources = []
    for item, name in zip(problems, names, strict=True):
        if repeats[name] > 1:
            name = op_name(
                ".".join(item.path.relative_to(folder).with_suffix("").parts).removesuffix(".definition")
            )
        own = (workload or _workload_for(item, workloads, definitions)) if item.kind == "definition" else ""
        sources.append("\t".join([str(item.path), own, name]))
    return sources


def _level(path: Path) -> int | None:
    found = _GENERATED.fullmatch(path.stem) or re.fullmatch(r"level_?([0-9]+)", path.parent.name)
    return int(found[1]) if found else None


def _number(path: Path) -> int | None:
    """That of a KernelBench problem, in its file's name or in a solution's."""
    generated, own = _GENERATED.fullmatch(path.stem), re.match(r"[0-9]+(?=_|$)", path.stem)
    return int(generated[2]) if generated else int(own[0]) if own else None


def solution_in(folder: str, problem: str, definition: str | None) -> str:
    """`definition` is the name in a JSON problem."""
    path, solutions = Path(problem), survey(folder)
    if definition is not None:
        own = [item for item in solutions if item.kind == "solution"]
        fitting = [item.path for item in own if item.definition == definition and definition]
        fitting = fitting or [
            item.path for item in own if not item.definition and item.path.parent == path.parent
        ]
    else:
        models = [item.path for item in solutions if item.kind == "model solution"]
        models = [item for item in models if len({_level(item), _level(path)} - {None}) < 2]
        fitting = [item for item in models if item.stem == path.stem]
        fitting = fitting or [item for item in models if _number(item) == _number(path) is not None]
    if not fitting:
        raise NotImplementedError(f"{folder} has no solution to this problem")
    nearest = _nearest(fitting, path)
    if len(nearest) > 1:
        names = ", ".join(str(item.relative_to(folder)) for item in nearest[:4])
        raise ProviderError(
            f"{folder} has {len(nearest)} solutions to this problem, such as {names}; keep one"
        )
    return str(nearest[0])
