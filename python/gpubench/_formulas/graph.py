"""The expression graph of one element. Building a node simplifies it, and equal nodes are one object."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Node:
    op: str  # a key of source.py's table, or a leaf: "constant", "input" or "reduction"
    args: tuple[Node, ...]
    detail: Any  # a constant's value, or what an input or a reduction is

    def __add__(self, other: Value) -> Node:
        return _add(self, lift(other))

    def __mul__(self, other: Value) -> Node:
        return _multiply(self, lift(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Node:
        return self * -1

    def __sub__(self, other: Value) -> Node:
        return self + -lift(other)

    def __rsub__(self, other: Value) -> Node:
        return -self + other

    def __truediv__(self, other: Value) -> Node:
        return _divide(self, lift(other))

    def __rtruediv__(self, other: Value) -> Node:
        return _divide(lift(other), self)

    def __gt__(self, other: Value) -> Node:
        return node(">", self, other)

    def __ge__(self, other: Value) -> Node:
        return node(">=", self, other)

    def __lt__(self, other: Value) -> Node:
        return node("<", self, other)

    def __le__(self, other: Value) -> Node:
        return node("<=", self, other)

    def __and__(self, other: Value) -> Node:
        return node("&&", self, other)

    def __or__(self, other: Value) -> Node:
        return node("||", self, other)

    def __abs__(self) -> Node:
        return node("abs", self)

    @property
    def constant(self) -> float | None:
        return self.detail if self.op == "constant" else None


Value: TypeAlias = Node | float


def node(op: str, *args: Value, detail: Any = None) -> Node:
    nodes = tuple(map(lift, args))
    # repr tells -0.0 from 0.0, and makes NaN equal itself.
    return _INTERNED.setdefault((op, nodes, repr(detail)), Node(op, nodes, detail))


def lift(value: Value) -> Node:
    return value if isinstance(value, Node) else node("constant", detail=float(value))


def in_order(results: Iterable[Node]) -> list[Node]:
    """Every node that the results need, each after its arguments."""
    found: dict[Node, None] = {}

    def visit(item: Node) -> None:
        if item not in found:
            for argument in item.args:
                visit(argument)
            found[item] = None

    for result in results:
        visit(result)
    return list(found)


def factored(x: Node) -> tuple[Node, float]:
    """The node without its constant factor, and that factor."""
    return (x.args[0], x.args[1].detail) if x.op == "*" and x.args[1].op == "constant" else (x, 1.0)


def scaled_call(op: str, x: Node) -> Node:
    """A function whose C++ form takes the constant factor of its argument apart."""
    return node(op, *factored(x))


def one_plus(x: Node, op: str) -> Node | None:
    """y, if x is 1 + y and y is a call of `op`."""
    return x.args[0] if x.op == "+" and x.args[1].constant == 1 and x.args[0].op == op else None


def _is_moderate(factor: float) -> bool:
    """Whether fp32 holds the factor with room to spare."""
    return 1e-30 < abs(factor) < 1e30


def _add(a: Node, b: Node) -> Node:
    if a.op == "constant":
        return lift(a.detail + b.detail) if b.op == "constant" else _add(b, a)
    if b.constant == 0:
        return a
    term, factor = factored(a)
    if term.op == "tanh" and abs(factor) == b.constant:  # 1 ± tanh(z) = 2·sigmoid(±2z) cannot cancel.
        return scaled_call("sigmoid", term.args[0] * term.args[1] * math.copysign(2, factor)) * abs(
            2 * factor
        )
    return node("+", a, b)


def _multiply(a: Node, b: Node) -> Node:
    if a.op == "constant":
        return lift(a.detail * b.detail) if b.op == "constant" else _multiply(b, a)
    (x, of_x), (y, of_y) = factored(a), factored(b)
    if b.op == "constant":
        if of_x != 1 and _is_moderate(of_x * b.detail):
            return x * lift(of_x * b.detail)
        return a if b.detail == 1 else node("*", a, b)
    for linear, other in ((x, y), (y, x)):
        if linear.op == "*" and linear.args[1].op == "rsqrt" and getattr(other.detail, "step", None) == 0:
            # A row kernel joins a norm's factor and a scalar input once for all its columns.
            return linear.args[0] * (linear.args[1] * other * (of_x * of_y))
        if erf := one_plus(other, "erf"):
            argument, factor = factored(erf.args[0])
            if argument is linear and math.isclose(factor, math.sqrt(0.5), rel_tol=1e-7):
                return node("gelu", linear) * (2 * of_x * of_y)
    if of_x != 1 and of_y != 1 and _is_moderate(of_x * of_y) and abs(of_x * of_y) <= 1:
        return x * (of_x * of_y) * y
    return node("*", a, b)


def _divide(a: Node, b: Node) -> Node:
    if b.op == "constant" and _is_moderate(b.detail):
        return a * lift(1 / b.detail)
    if power := one_plus(b, "exp"):
        return a * scaled_call("sigmoid", -power.args[0] * power.args[1])
    floored, outer = factored(b)
    floor = (floored.args[1].constant or 0) if floored.op == "maximum" else 0
    if floor > 0 and _is_moderate(floor * outer) and abs(outer * factored(floored.args[0])[1]) <= 0.25:
        return a * node("fast_reciprocal", b)  # Neither this scale nor its reciprocal can be subnormal.
    return node("divide", a, b)
