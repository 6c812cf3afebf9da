"""`gpubench.run`: a sweep in this process."""

from __future__ import annotations

import enum
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

from gpubench._run.callbacks import Interpreter
from gpubench._run.rows import Row, flat_row

if TYPE_CHECKING:
    from gpubench._providers.isolation import Turns
    from gpubench._user_op.op import UserOp

Provider = str | os.PathLike[str] | Callable[..., Any]

_OP_FUNCTIONS = ("inputs", "reference", "specified", "bytes", "flops", "canonical", "fixed")
_OP_SOURCE = "<op>"


def run(
    providers: Mapping[str, Provider] | Sequence[Provider] | Provider | None = None, **options: Any
) -> list[Row]:
    """Checks and times a sweep, and returns rows that `pandas.DataFrame` takes as they are.

    A provider is a callable, or anything that `--providers` takes; a mapping gives them labels. The options
    are the command's flags: `run(["fused", mine], op="silu_and_mul", sizes=[4096], row_pad=3)`.
    `op` may also be your own: the path of its file, the pair `(inputs, reference)`, or a mapping or module
    that has those two and any of the optional functions. A function alone is an `activation`.
    It runs in this process, so a provider that crashes takes the process with it.
    """
    return run_labelled(with_labels(providers), _op_in(options), options)


def with_labels(providers: Mapping[str, Any] | Iterable[Any] | Provider | None) -> list[tuple[str, Any]]:
    if isinstance(providers, Mapping):
        return [(str(label), provider) for label, provider in providers.items()]
    listed = [providers] if isinstance(providers, str | os.PathLike) or callable(providers) else providers
    return [(_own_label(provider), provider) for provider in listed or ()]


def _own_label(provider: Provider) -> str:
    """The default label. It is empty for a string, which may hold its own LABEL=."""
    if isinstance(provider, os.PathLike):
        return os.fspath(provider)
    return "" if isinstance(provider, str) else getattr(provider, "__name__", type(provider).__name__)


def _op_in(options: dict[str, Any]) -> UserOp | None:
    """Takes an op that is given as functions out of the options."""
    op = options.get("op")
    if isinstance(op, tuple | list) and op and all(map(callable, op)):
        functions = dict(zip(_OP_FUNCTIONS, op, strict=False))
    elif isinstance(op, Mapping):
        functions = dict(op)
    elif hasattr(op, "reference"):
        functions = {name: getattr(op, name, None) for name in _OP_FUNCTIONS}
    elif callable(options.get("inputs")):
        functions = {"reference": op} | {name: options.pop(name) for name in _OP_FUNCTIONS if name in options}
    elif callable(op):
        functions = {}
    else:
        return None
    from gpubench._engine.errors import OpError
    from gpubench._problem_files.formula import FormulaOp
    from gpubench._user_op.definition import Definition
    from gpubench._user_op.op import UserOp

    # The op is named after its reference, or else after the module that holds it.
    names = [getattr(item, "__name__", "").rpartition(".")[2] for item in (functions.get("reference"), op)]
    name = next((name for name in names if name.isidentifier() and name != "reference"), "custom")
    missing: Any = None
    try:
        if callable(op) and not functions:
            return FormulaOp.of(op)
        return UserOp(Definition.of(name.lower(), **dict.fromkeys(_OP_FUNCTIONS, missing) | functions))
    except OpError as error:
        raise ValueError(str(error)) from error


def _plain(value: Any) -> Any:
    """The value in JSON's types."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, type):  # such as numpy.float16
        return value.__name__
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and scalars
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable):
        return [_plain(item) for item in (sorted(value, key=str) if isinstance(value, Set) else value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _whole_where_possible(value: Any) -> Any:
    if isinstance(value, list):
        return [_whole_where_possible(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _as_in_a_spec(name: str, given: Any) -> Any:
    """An option's value as a spec has it, from any of the ways in which Python would write it."""
    value = _whole_where_possible(_plain(given))
    if name == "sizes" and isinstance(value, list):
        sizes = [value] if type(given).__name__ == "Size" else value  # A tensor's shape is one size.
        return ["x".join(map(str, size)) if isinstance(size, list) else size for size in sizes]
    if name == "shard" and isinstance(value, list):
        return "/".join(map(str, value))
    return f"cuda:{value}" if name == "device" and isinstance(value, int) else value


def callable_source(index: int) -> str:
    return f"callable:{index}"


def _signature_words(function: Any) -> str:
    """The parameters' names in brackets, by which the engine knows what --tune can set."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # Many functions written in C have no signature.
        return "()"
    return f"({' '.join('**' if p.kind == p.VAR_KEYWORD else p.name for p in parameters)})"


class Labels:
    """(label, provider) pairs as a spec has them. A label that --providers could not hold becomes a token."""

    def __init__(self, labelled: Sequence[tuple[str, Any]], *, with_signatures: bool = False) -> None:
        self._labelled = labelled
        self.functions: dict[str, Any] = {}  # by their sources
        self._tokens: dict[str, str] = {}
        self._entries = []
        for index, (label, provider) in enumerate(labelled):
            source = (
                os.fspath(provider) if isinstance(provider, str | os.PathLike) else callable_source(index)
            )
            if not isinstance(provider, str | os.PathLike):
                source += _signature_words(provider) if with_signatures else ""
                self.functions[source] = provider
            if label in self._tokens:
                raise ValueError(f"two providers have the label '{label}'; give them labels in a mapping")
            if label:
                self._tokens[label] = label if re.fullmatch(r"\w+", label, re.ASCII) else f"<{index}>"
            self._entries.append(f"{self._tokens[label]}={source}" if label else source)

    def spec(self, options: dict[str, Any]) -> dict[str, Any]:
        baseline = options.get("baseline")
        baseline = next((label for label, item in self._labelled if label and item is baseline), baseline)
        spec = options | {
            "providers": self._entries or options.get("providers"),
            "baseline": baseline if baseline is None else self._tokens.get(str(baseline), baseline),
        }
        return {name: _as_in_a_spec(name, value) for name, value in spec.items() if value is not None}

    def rows(self, results: dict[str, Any]) -> list[Row]:
        labels = {token: label for label, token in self._tokens.items()}
        winners = {winner["id"]: winner for winner in results.get("tuned", ())}
        for row in results["results"]:
            if winner := winners.get(row["id"]):
                row["tuned"] = {key: winner[key] for key in ("settings", "autotune")}
            token, bracket, variant = row["provider"].partition("[")
            label = labels.get(token, token) + bracket + variant
            row["id"], row["provider"] = row["id"].removesuffix(row["provider"]) + label, label
        return [flat_row(row, results) for row in results["results"]]


def run_labelled(
    labelled: Sequence[tuple[str, Any]],
    op: UserOp | None,
    options: dict[str, Any],
    turns: Turns | None = None,
    *,
    timed: bool = True,
) -> list[Row]:
    labels = Labels(labelled, with_signatures=bool(options.get("tune")))
    spec = labels.spec(options | ({"op": op.definition.name} if op else {}))
    interpreter = Interpreter(labels.functions, {_OP_SOURCE: op} if op else {}, turns=turns)
    return labels.rows(interpreter.call("run", json.dumps(spec), _OP_SOURCE if op else "", timed))
