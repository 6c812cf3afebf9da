"""Writes an expression graph as C++ statements, each under the line of Python that it came from."""

from __future__ import annotations

import collections
import ctypes
import math
import re
from collections.abc import Mapping, Sequence

from gpubench._formulas.graph import Node, factored, in_order
from gpubench._formulas.refusals import Origin

_LONGEST_EXPRESSION = 70
_TESTS = (">", ">=", "<", "<=", "==", "!=", "&&", "||")
_BINDING = {"*": 3, "/": 3, "+": 2, **dict.fromkeys(_TESTS, 1), "where": 0}
_LIBRARY = "floor ceil trunc rint erf erfc tan atan sinh cosh asinh exp2 log2 pow copysign fmod"
# The functions of kernels/math/functions.h. N is the accuracy, and A the arguments.
_CALLS = {
    **{name: f"{name}f(A)" for name in _LIBRARY.split()},
    **{name: f"{name}_of<N>(A)" for name in "exp expm1 log log1p power sigmoid tanh softplus".split()},  # noqa: SIM905
    **{name: f"{name}(A)" for name in ("minimum", "maximum", "divide", "sigmoid_slope", "fast_reciprocal")},
    "abs": "fabsf(A)",
    "sqrt": "square_root(A)",
    "rsqrt": "inverse_root(A)",
    "sin": "sine(A, false)",
    "cos": "sine(A, true)",
    "tanh_of_softplus": "tanh_of_softplus<N>(A).value",
    "tanh_of_softplus_slope": "tanh_of_softplus<N>(A).slope",
    "gelu": "ops::Gelu::tuned<N>(A, {})",
    "gelu_slope": "ops::Gelu::tuned_with_slope(A, {}).slope",
    "rounded_to": "rounded_to<N>(A)",
}
# These pass on the relative error of an argument as it is.
_KEEP_ERRORS = ("*", "divide", "fast_reciprocal", "abs", "minimum", "maximum", "where")
_MOST_ROUGH_FACTORS = 3


def comment(text: str) -> str:
    """Nothing in it can end the comment, continue it on the next line, or look like a directive."""
    return "// " + re.sub(r"[^ -~]|\\", "?", text.partition("#")[0]).strip()[:100]


def with_includes(code: str, *headers: str) -> str:
    headers = (*headers, "math/functions.h", *(["ops/gelu.h"] if "ops::Gelu" in code else []))
    includes = "".join(f'#include "kernels/{header}"\n' for header in sorted(headers))
    return f"{includes}\nnamespace gpubench::kernels {{\n\n{code}\n\n}}  // namespace gpubench::kernels\n"


def _literal(value: float) -> str:
    single = ctypes.c_float(value).value
    if not math.isfinite(single):
        return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"
    digits = (f"{single:.{count}g}" for count in range(1, 10))
    return f"{float(next(text for text in digits if ctypes.c_float(float(text)).value == single))!r}F"


def _final_nodes(nodes: Sequence[Node], results: Sequence[Node]) -> set[Node]:
    """Those that are only factors of the results, so that they need no more accuracy than a result has."""
    paths: dict[Node, float] = collections.defaultdict(float, dict.fromkeys(results, 1))
    for item in reversed(nodes):
        for argument in item.args:
            is_kept = item.op in _KEEP_ERRORS or (item.op == "reduction" and item.detail[0] != "+")
            paths[argument] += paths[item] if is_kept else math.inf
    final = {item for item in nodes if paths[item] < math.inf}
    return (
        final
        if sum(paths[item] for item in final if item.op in ("tanh", "gelu")) <= _MOST_ROUGH_FACTORS
        else set()
    )


def statements(
    results: Sequence[Node],
    leaves: Mapping[Node, str],
    origins: Mapping[Node, Origin],
    number: str,
    kept: Mapping[Node, int] = {},
) -> tuple[list[str], list[str]]:
    """The statements, and then an expression for each result. `number` is the results' accuracy.

    `kept` has the nodes that one stage of a row kernel computes for later ones, each with that stage.
    """
    nodes = in_order(results)
    final = _final_nodes(
        nodes, [item for item in results if item not in {n.args[0] for n in leaves if n.args}]
    )
    users = collections.defaultdict(list)
    for item in nodes:
        for argument in item.args:
            users[argument].append(item)
    texts = {item: (text, math.inf) for item, text in leaves.items()}  # and how tightly each binds

    def operand(item: Node, binding: float) -> str:
        return texts[item][0] if texts[item][1] > binding else f"({texts[item][0]})"

    def expression(item: Node) -> str:
        binding, args = _BINDING.get(item.op, 0), item.args
        if item.op == "constant":
            return _literal(item.detail)
        if item.op == "where":
            return "{} ? {} : {}".format(*(operand(argument, 0) for argument in args))
        if item.op == "/":
            return f"1.0F * {operand(args[0], 3)} / {operand(args[1], 3)}"
        if factored(item)[1] == -1:
            return f"-{operand(args[0], 3)}"
        if item.op in _BINDING:
            left = operand(args[0], binding - (item.op not in _TESTS) / 2)
            return f"{left} {item.op} {operand(args[1], binding)}".replace("+ -", "- ")
        accuracy = item.detail or (number if item in final or number == "Fp32" else f"Inner<{number}>")
        call = _CALLS[item.op].replace("<N>", f"<{accuracy}>")
        return call.replace("(A", "(" + ", ".join(texts[argument][0] for argument in args))

    def line_of(item: Node) -> str:
        return lines_of[origins[item]] if item in origins else ""

    lines_of = {origin: origin.text for origin in set(origins.values())}
    lines: list[str] = []
    last_line, counts = "", collections.Counter[str]()
    for item in (item for item in nodes if item not in leaves):
        text, line = expression(item), line_of(item)
        ends_line = line and any(line_of(user) not in (line, "") for user in users[item])
        is_named = len(users[item]) + results.count(item) > 1 or ends_line or len(text) > _LONGEST_EXPRESSION
        if item.args and (is_named or item in results or item in kept) and line not in ("", last_line):
            lines.append(comment(last_line := line))
        if item in kept:
            texts[item] = (f"kept[{list(kept).index(item)}]", math.inf)
            lines.append(f"if (stage <= {kept[item]}) {texts[item][0]} = {text};")
        elif item.args and is_named:
            assigned = re.match(r"_*([A-Za-z][A-Za-z0-9_]*) *[-+*/]?=[^=]", line) if ends_line else None
            counts[stem := assigned[1].lower() if assigned else "test" if item.op in _TESTS else "t"] += 1
            name = f"{stem}_{counts[stem]}"
            lines.append(f"const {'bool' if item.op in _TESTS else 'float'} {name} = {text};")
            texts[item] = (name, math.inf)
        else:
            texts[item] = (text, _BINDING.get(item.op, math.inf))
    return lines, [texts[result][0] for result in results]
