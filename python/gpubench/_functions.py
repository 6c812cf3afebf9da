"""A user's function as a provider: finding it, and fitting the case's tensors to its parameters."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Any

from gpubench._case import Case, Solution, Tensors, require

_GRADIENT_NAMES = ("dy", "grad_output")


@functools.cache
def _load_file(path: str) -> Any:
    # A name of its own, so that old/kernel.py and new/kernel.py are two modules.
    spec = importlib.util.spec_from_file_location(f"gpubench_provider_{len(sys.modules)}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot load {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(Path(path).parent))
    spec.loader.exec_module(module)
    return module


def find_function(source: str) -> Callable[..., Any]:
    place, _, name = source.rpartition(":")
    try:
        module = _load_file(place) if place.endswith(".py") else require(place, place.partition(".")[0])
    except ModuleNotFoundError as error:
        package = (error.name or place).partition(".")[0]
        raise NotImplementedError(f"{error}: pip install {package}") from error
    function: Callable[..., Any] = functools.reduce(getattr, name.split("."), module)
    return function


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Those that have names. An operator of torch.ops has them in its schema."""
    schema = getattr(getattr(function, "default", function), "_schema", None)
    if schema is not None:
        return [
            Parameter(
                a.name,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=a.default_value if a.has_default_value() else Parameter.empty,
            )
            for a in schema.arguments
        ]
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except ValueError:  # many functions written in C have none
        return []
    return [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def solve_with(function: Callable[..., Any], case: Case) -> Solution:
    parameters = _parameters(function)
    names = [parameter.name for parameter in parameters]
    gradient = next((name for name in _GRADIENT_NAMES if name in names), None)
    required_out = any(p.name == "out" and p.default is Parameter.empty for p in parameters)
    if gradient and case.mode == "fwd":
        raise NotImplementedError(f"it takes `{gradient}`, so it is a backward function")
    autograd = case.mode != "fwd" and not gradient
    if autograd and required_out:
        raise NotImplementedError("it fills `out` and takes no `dy`, so it has no backward")
    fills_out = "out" in names and not autograd
    # The fixed scale of an fp8 case is a tensor, and is passed as one.
    keywords = {name: value for name, value in case.params.items() if name in names and value != "static"}
    slots = [p for p in parameters if p.name not in ("out", gradient, *keywords)]
    wanted = sum(p.default is Parameter.empty for p in slots)

    def call(inputs: Tensors, outputs: Tensors) -> Any:
        named = dict(keywords)
        if gradient:
            *inputs, named[gradient] = inputs
        if fills_out:
            named["out"] = outputs[0] if len(outputs) == 1 else tuple(outputs)
        operands = case.apart(inputs) if wanted == len(inputs) + 1 else inputs
        if slots and not wanted <= len(operands) <= len(slots):
            raise NotImplementedError(
                f"it takes {wanted} tensors, and this op and layout give {len(operands)}"
            )
        # By position as far as possible, since some functions accept nothing else.
        named |= {p.name: operand for p, operand in zip(slots, operands, strict=False)}
        positional = [] if slots else list(operands)
        for parameter in parameters:
            if parameter.name not in named or parameter.kind == Parameter.KEYWORD_ONLY:
                break
            positional.append(named.pop(parameter.name))
        result = function(*positional, **named)
        if result is None and not fills_out:
            raise TypeError("it returned None, and has no parameter named `out`")
        return None if fills_out else result

    return Solution(
        call, forward_only=not gradient, dependent_launch=getattr(function, "dependent_launch", False) is True
    )
