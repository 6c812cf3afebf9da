"""A sweep in this process."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpubench._callbacks import Interpreter
from gpubench._rows import Row, flat_row

if TYPE_CHECKING:
    from gpubench._isolation.turns import Turns
    from gpubench._ops import UserOp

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
    that has those two and any of the optional functions.
    It runs in this process, so a provider that crashes takes the process with it.
    """
    if isinstance(providers, Mapping):
        labelled = [(str(label), provider) for label, provider in providers.items()]
    else:
        listed = (
            [providers]
            if isinstance(providers, str | os.PathLike) or callable(providers)
            else providers or []
        )
        labelled = [(_own_label(provider), provider) for provider in listed]
    return run_labelled(labelled, _op_in(options), options)


def _own_label(provider: Provider) -> str:
    """A string may hold its own LABEL=, and a path may not."""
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
    else:
        return None
    from gpubench._ops import UserOp
    from gpubench._user_op import Definition, OpError

    # The op is named after its reference, or else after the module that holds it.
    names = [getattr(item, "__name__", "").rpartition(".")[2] for item in (functions.get("reference"), op)]
    name = next((name for name in names if name.isidentifier() and name != "reference"), "custom")
    missing: Any = None
    try:
        return UserOp(Definition.of(name.lower(), **dict.fromkeys(_OP_FUNCTIONS, missing) | functions))
    except OpError as error:
        raise ValueError(str(error)) from error


def _plain(value: object) -> object:
    return list(value) if isinstance(value, Iterable) else str(value)


def callable_source(index: int) -> str:
    return f"callable:{index}"


def run_labelled(
    labelled: Sequence[tuple[str, Any]],
    op: UserOp | None,
    options: dict[str, Any],
    turns: Turns | None = None,
) -> list[Row]:
    """An empty label stands for the source. The engine sees a token for one that a flag could not hold."""
    functions: dict[str, Any] = {}
    tokens: dict[str, str] = {}
    entries = []
    for index, (label, provider) in enumerate(labelled):
        source = os.fspath(provider) if isinstance(provider, str | os.PathLike) else callable_source(index)
        if not isinstance(provider, str | os.PathLike):
            functions[source] = provider
        if label in tokens:
            raise ValueError(f"two providers have the label '{label}'; give them labels in a mapping")
        if label:
            tokens[label] = label if re.fullmatch(r"\w+", label, re.ASCII) else f"<{index}>"
        entries.append(f"{tokens[label]}={source}" if label else source)
    baseline = options.get("baseline")
    spec = options | {
        "providers": entries or None,
        "baseline": baseline if baseline is None else tokens.get(str(baseline), baseline),
    }
    spec |= {"op": op.definition.name} if op else {}
    text = json.dumps({name: value for name, value in spec.items() if value is not None}, default=_plain)
    results = Interpreter(functions, {_OP_SOURCE: op} if op else {}, turns=turns).call(
        "run", text, _OP_SOURCE if op else ""
    )

    labels = {token: label for label, token in tokens.items()}
    for row in results["results"]:
        token, bracket, variant = row["provider"].partition("[")
        label = labels.get(token, token) + bracket + variant
        row["id"], row["provider"] = row["id"].removesuffix(row["provider"]) + label, label
    return [flat_row(row, results) for row in results["results"]]
