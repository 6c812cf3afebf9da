"""What an extension's function takes, from its schema, its pybind11 signature or its declaration."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

import torch

from gpubench._errors import ProviderError

Declaration = dict[str, Any]  # as src/providers/extension.cpp writes it


@dataclass(eq=False)
class Parameter:
    keyword: str  # by which it can be passed
    name: str  # the same, or the C++ name if the binding has none
    kind: str  # tensor, float, int, bool or other
    optional: bool = False  # It takes None.
    has_default: bool = False
    keyword_only: bool = False
    written: bool = False  # Its schema says so, or it is a reference that is not const.


def _kind_of(type_name: str) -> str:
    if re.search(r"list|sequence|tuple|\[\]", type_name, re.IGNORECASE):
        return "other"
    return next((kind for kind in ("tensor", "float", "int", "bool") if kind in type_name.lower()), "other")


def of_operator(schema: torch.FunctionSchema) -> list[Parameter]:
    return [
        Parameter(
            argument.name,
            argument.name,
            _kind_of(str(argument.type)),
            optional=str(argument.type).startswith("Optional"),
            has_default=argument.has_default_value(),
            keyword_only=argument.kwarg_only,
            written=argument.is_write,
        )
        for argument in schema.arguments
    ]


def of_pybind(name: str, docstring: str) -> tuple[list[Parameter], bool]:
    """Also says whether it returns anything. Of overloads, it reads the first."""
    found = re.search(rf"^(?:1\. )?{re.escape(name)}\((?!\*args)(.*)\) -> (.*)$", docstring, re.MULTILINE)
    if not found:
        raise ProviderError(f"pybind11 gives no signature for `{name}`")
    # C++ types and the reprs of default values are no Python.
    text = re.sub(r"<[^<>]*>", "", found[1]).replace("::", ".")
    try:
        arguments = ast.parse(f"def f({re.sub(r'= (,|$)', r'= 0, ', text)}): ...").body[0].args  # type: ignore[attr-defined]
    except SyntaxError:
        raise ProviderError(f"gpubench cannot read the signature `{found[0]}`") from None
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = (
        [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    )
    parameters = []
    for argument, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True):
        type_name = ast.unparse(argument.annotation) if argument.annotation else ""
        optional = "None" in type_name or "Optional" in type_name
        keyword_only = argument not in positional
        parameters.append(
            Parameter(
                argument.arg, argument.arg, _kind_of(type_name), optional, default is not None, keyword_only
            )
        )
    return parameters, found[2] != "None"


def add_declared(parameters: list[Parameter], declared: list[Declaration]) -> None:
    """A binding with no names of its own calls its parameters arg0 or _0."""
    if len(declared) != len(parameters):
        return
    has_schema_flags = any(parameter.written for parameter in parameters)
    for parameter, declaration in zip(parameters, declared, strict=True):
        if re.fullmatch(r"(arg|_)\d+", parameter.name):
            parameter.name = declaration["name"] or parameter.name
        if not has_schema_flags and parameter.kind == "tensor":
            parameter.written = declaration["reference"] and not declaration["constant"]
