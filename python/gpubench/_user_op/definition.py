"""An op as its author wrote it: up to six functions, and the axes and parameters that they name."""

from __future__ import annotations

import ast
import enum
import inspect
import math
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from gpubench._engine.problem import Function
from gpubench._user_op.digest import digest_of_callables, digest_of_file
from gpubench._user_op.errors import Location, blaming
from gpubench._user_op.loading import load_module

Scalar = bool | int | float | str

_KINDS = {bool: "bool", int: "int", float: "float", str: "text"}
_TRUTH_VALUES = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    required: bool
    default: Scalar | None
    python_default: Any = field(default=None, repr=False, compare=False)

    @staticmethod
    def of(declared: inspect.Parameter) -> Parameter:
        required = declared.default is declared.empty
        default = None if required else declared.default
        # An annotation is a text under `from __future__ import annotations`.
        annotation = getattr(declared.annotation, "__name__", str(declared.annotation))
        annotated = next((kind for type_, kind in _KINDS.items() if type_.__name__ == annotation), "any")
        kind = annotated if required else _KINDS.get(type(default), "any")
        if (kind, annotated) == ("int", "float"):
            kind = "float"
        return Parameter(declared.name, kind, required, None if required else _to_json(default), default)

    def to_python(self, value: Scalar) -> Any:
        """Raises ValueError if the value is not of this parameter's kind."""
        if self.kind == "text":
            return str(value)
        if self.kind == "float":
            return float(value)
        if self.kind == "bool":
            if str(value).lower() not in _TRUTH_VALUES:
                raise ValueError(value)
            return _TRUTH_VALUES[str(value).lower()]
        if self.kind == "int":
            if isinstance(value, float) and not value.is_integer():
                raise ValueError(value)
            return int(value)
        if not self.required and value == self.default:
            return self.python_default
        if isinstance(self.python_default, enum.Enum):
            return self._member(str(value))
        if isinstance(self.python_default, tuple | list):
            return type(self.python_default)(_from_text(part) for part in str(value).split("x"))
        return _from_text(value) if isinstance(value, str) else value

    def _member(self, name: str) -> enum.Enum:
        members: dict[str, enum.Enum] = type(self.python_default).__members__
        if name not in members:
            raise ValueError(name)
        return members[name]


def _to_json(value: object) -> Scalar:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bool | int | float | str):
        return value
    if value is None:
        return "none"
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    if isinstance(value, tuple | list):
        return re.sub(r"[,/\s]", "_", "x".join(str(_to_json(item)) for item in value)) or "empty"
    return re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))


def _from_text(text: str) -> Any:
    words = {"none": None, "true": True, "false": False, "inf": math.inf, "-inf": -math.inf}
    if text.lower() in words:
        return words[text.lower()]
    short_dtypes = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
    if isinstance(dtype := vars(torch).get(short_dtypes.get(text, text.removeprefix("torch."))), torch.dtype):
        return dtype
    if re.fullmatch(r"\d+(x\d+)+", text):
        return tuple(int(part) for part in text.split("x"))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


_REQUIRED = ("inputs", "reference")
_FUNCTIONS = (*_REQUIRED, "specified", "bytes", "flops", "canonical")
_AXES = ("rows", "d", "dtype")
_SUPPLIED = (*_AXES, "device")


@dataclass(frozen=True)
class Definition:
    name: str
    path: str
    digest: str
    summary: str
    axes: frozenset[str]
    parameters: list[Parameter]
    inputs: Function
    reference: Function
    specified: Function | None
    bytes: Function | None
    flops: Function | None
    canonical: Function | None = None
    fixed: tuple[str, ...] = ()  # the names of the inputs that no check varies
    case: Any = None  # of a problem file, which has a definition for each
    weight_count: int = 0  # This many of the last tensors are the same in every set of inputs.

    @staticmethod
    def load(path: str, name: str = "") -> Definition:
        module = load_module(path)
        functions = {role: vars(module).get(role) for role in _FUNCTIONS}
        fixed = _names(vars(module).get("fixed"))
        with blaming(Location(path), "reading the file"):
            digest = digest_of_file(path, [*_FUNCTIONS, *(["fixed"] if fixed else [])])
        return replace(_define(name or Path(path).stem, path, functions, digest, module.__doc__), fixed=fixed)

    @staticmethod
    def of(
        name: str,
        inputs: Function,
        reference: Function,
        specified: Function | None = None,
        bytes: Function | None = None,
        flops: Function | None = None,
        canonical: Function | None = None,
        fixed: object = None,
    ) -> Definition:
        given = inputs, reference, specified, bytes, flops, canonical
        functions = dict(zip(_FUNCTIONS, given, strict=True))
        path = Location.of(reference, Location.of(inputs, f"<{name}>").path).path
        digest = digest_of_callables([*given[:-1], *filter(None, (canonical, _names(fixed)))])
        return replace(_define(name, path, functions, digest, None), fixed=_names(fixed))

    def location(self, function: Function) -> Location:
        return Location.of(function, self.path)


def _names(value: object) -> tuple[str, ...]:
    """The names in a file's `fixed`. That global may also mean something else, such as a number."""
    items = [value] if isinstance(value, str) else value if isinstance(value, list | tuple | set) else []
    return tuple(sorted(item for item in items if isinstance(item, str)))


def declared_parameters(function: Function) -> list[inspect.Parameter]:
    """A module's are those of its `forward`. A built-in function with no signature has none."""
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except ValueError:
        return []


def positional_names(function: Function) -> list[str]:
    return [item.name for item in declared_parameters(function) if item.kind <= item.POSITIONAL_OR_KEYWORD]


def keywords_for(function: Function, values: Mapping[str, Any], positional: int = 0) -> dict[str, Any]:
    """Those of `values` that `function` names, after its first `positional` parameters."""
    filled = positional_names(function)[:positional]
    return {
        item.name: values[item.name]
        for item in _nameable(function)
        if item.name in values and item.name not in filled
    }


def _nameable(function: Function) -> list[inspect.Parameter]:
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [item for item in declared_parameters(function) if item.kind in kinds]


def _define(name: str, path: str, functions: dict[str, Any], digest: str, doc: str | None) -> Definition:
    for role, function in functions.items():
        if function is None and role in _REQUIRED:
            raise Location(path).error(
                f"no function `{role}`: an op needs `inputs` and `reference`, "
                "an activation `activation`, and a KernelBench problem `Model` and `get_inputs`"
            )
        if function is not None and not callable(function):
            raise Location(path, _line_of(role, path)).error(
                f"`{role}` must be a function, but its type is {type(function).__name__}"
            )
    inputs, reference = functions["inputs"], functions["reference"]
    doc = doc or (reference.__doc__ if inspect.isfunction(reference) else None) or ""
    summary = next(iter(doc.strip().splitlines()), "")
    axes = frozenset(item.name for item in _nameable(inputs) if item.name in _AXES)
    return Definition(name, path, digest, summary, axes, _parameters(inputs, reference), **functions)


def _line_of(name: str, path: str) -> int:
    nodes = ast.walk(ast.parse(Path(path).read_bytes())) if Path(path).is_file() else iter(())
    return next((node.lineno for node in nodes if isinstance(node, ast.Name) and node.id == name), 1)


def _parameters(inputs: Function, reference: Function) -> list[Parameter]:
    found = {item.name: Parameter.of(item) for item in _nameable(inputs) if item.name not in _SUPPLIED}
    filled = positional_names(reference)[: _fewest_returned(inputs)]
    for item in _nameable(reference):
        is_axis = item.default is not item.empty or item.kind is item.KEYWORD_ONLY
        is_new = item.name not in found or found[item.name].required
        if is_axis and is_new and item.name not in (*_SUPPLIED, *filled):
            found[item.name] = Parameter.of(item)
    return list(found.values())


def _fewest_returned(inputs: Function) -> int:
    """How many values `inputs` surely returns. The axes are needed before it can be called."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(inputs))).body[0]
    except (OSError, TypeError, SyntaxError):
        return 1
    if isinstance(function, ast.FunctionDef):
        nested = [node for node in ast.walk(function) if isinstance(node, ast.FunctionDef)][1:]
        foreign = {node for inner in nested for node in ast.walk(inner)}
        returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
        values = [node.value for node in returns if node not in foreign]
    else:
        values = [node.body for node in ast.walk(function) if isinstance(node, ast.Lambda)]
    counts = [
        sum(not isinstance(item, ast.Starred) for item in value.elts)
        if isinstance(value, ast.Tuple | ast.List)
        else 1
        for value in values
    ]
    return min(counts, default=1)
