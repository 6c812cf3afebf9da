"""A definition's axes: constants, variables and expressions, and the constraints between them."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from typing import Any

from gpubench._problem_files.documents import Node

_ARITHMETIC = (
    ast.Expression,
    ast.Constant,
    ast.Name,
    ast.Load,
    ast.BinOp,
    ast.UnaryOp,
    ast.operator,
    ast.unaryop,
)


def names_in(expression: str) -> set[str] | None:
    """None unless it is arithmetic."""
    try:
        nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, ValueError):
        return None
    if not all(isinstance(node, _ARITHMETIC) for node in nodes):
        return None
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    return eval(expression.strip(), dict(values))


class Axes:
    def __init__(self, node: Node, constraints: Node, *, has_init: bool) -> None:
        self.names = list(node.members())
        self.constants: dict[str, int] = {}
        self.variables: list[str] = []
        self.expressions: dict[str, Node] = {}
        for name, axis in node.members().items():
            kind = axis["type"].choice("const", "var", "expr")
            # A trace leaves out a constant that it could not see, and its `init` has a default.
            kind = "var" if kind == "const" and has_init and not axis.has("value") else kind
            if kind == "const":
                self.constants[name] = axis["value"].count()
            elif kind == "var":
                self.variables.append(name)
            else:
                self.expressions[name] = axis["expression"]
                names = names_in(axis["expression"].of(str))
                if names is None or not names <= set(self.names) - {name}:
                    raise axis["expression"].unexpected("arithmetic on the other axes")
        self.constraints = constraints.items()
        # Each is zero if its constraint holds, and comes with the axes that it names.
        self._differences: list[tuple[str, set[str]]] = []
        for sides in (text.split("==") for text in constraints.texts()):
            difference = f"({sides[0]}) - ({sides[-1]})"
            if len(sides) == 2 and (names := names_in(difference)) and names <= set(self.names):
                self._differences.append((difference, names))

    def follows_from_earlier(self, variable: str) -> bool:
        known = {*self.constants, *self.variables[: self.variables.index(variable)]}
        return any(names - known == {variable} for _, names in self._differences)

    def complete(self, given: Mapping[str, int]) -> dict[str, int]:
        """Adds the constants, and all that the expressions and the equalities decide."""
        values = self.constants | dict(given)
        for _ in self.names:
            for name, node in self.expressions.items():
                if name not in values and (names_in(node.value) or set()) <= set(values):
                    try:
                        values[name] = int(evaluate(node.value, values))
                    except (ArithmeticError, TypeError, ValueError) as error:
                        raise node.error(f"it cannot be computed: {error}") from None
            for difference, names in self._differences:
                if len(unknown := names - set(values)) == 1:
                    values |= _solution(difference, unknown.pop(), values)
        return values

    def require_constraints(self, values: Mapping[str, Any]) -> None:
        """One that is prose, or that names what is not among `values`, is passed over."""
        for node in self.constraints:
            holds = True
            with contextlib.suppress(Exception):
                holds = bool(evaluate(node.value, values))
            if not holds:
                named = (
                    name for name in self.names if name in node.value and isinstance(values.get(name), int)
                )
                sizes = ", ".join(f"{name}={values[name]}" for name in named)
                raise node.error(f"`{node.value}` does not hold" + (f" with {sizes}" if sizes else ""))


def _solution(difference: str, name: str, values: dict[str, int]) -> dict[str, int]:
    """The nearest size, if the equality is linear in it. The constraints then show whether it is exact."""
    with contextlib.suppress(ArithmeticError, TypeError):
        at_1, at_2, at_3 = (evaluate(difference, values | {name: trial}) for trial in (1, 2, 3))
        if at_3 - at_2 == at_2 - at_1:
            return {name: round(1 - at_1 / (at_2 - at_1))}
    return {}
