"""PyTorch's elementwise operators, and those that autograd runs for them, as formulas of graph nodes.

Each takes the arguments of the ATen operator of its name, with a Node for each tensor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from gpubench._formulas.graph import Node, Value, lift, node, one_plus, scaled_call

_LARGEST_UNROLLED_POWER = 16
_SOFTPLUS_IS_LINEAR = 17  # From here on, softplus(x) is x in fp32.
_GELU_LINEAR, _GELU_CUBIC = math.sqrt(2 / math.pi), math.sqrt(2 / math.pi) * 0.044715


def _call(op: str) -> Callable[..., Node]:
    return functools.partial(node, op)


where, minimum, maximum = _call("where"), _call("minimum"), _call("maximum")
exp, sigmoid = functools.partial(scaled_call, "exp"), functools.partial(scaled_call, "sigmoid")


def clamp(x: Node, low: Value | None = None, high: Value | None = None) -> Node:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def is_whole(x: Node) -> bool:
    if x.op in ("minimum", "maximum"):
        return all(map(is_whole, x.args))
    return x.op in ("rint", "floor", "ceil", "trunc") or (x.op == "constant" and x.detail.is_integer())


def to_whole(op: str, x: Node) -> Node:
    # An approximate quotient could fall just short of a whole number.
    return x if is_whole(x) else node(op, node("/", *x.args) if x.op == "divide" and op != "rint" else x)


def _power(base: Value, exponent: Value) -> Node:
    x, n = lift(base), lift(exponent).constant
    if n is None and x.constant == 2:
        return node("exp2", exponent)
    if n is None:
        is_positive = x.op == "constant" and 0 < x.detail < math.inf and x.detail != 1
        return exp(lift(exponent) * math.log(x.detail)) if is_positive else node("pow", x, exponent)
    if abs(n) == 0.5:
        return node("sqrt" if n > 0 else "rsqrt", x)
    if not n.is_integer() or abs(n) > _LARGEST_UNROLLED_POWER:
        return node("power" if math.isfinite(n) and not n.is_integer() else "pow", x, n)
    if n <= 1:
        return _power(1 / x, -n) if n < 0 else x if n else lift(1)
    return _power(x, n - 1) * x if n % 2 else _power(x * x, n / 2)


def _tanh(x: Node) -> Node:
    if x.op == "softplus":
        return node("tanh_of_softplus", *x.args)
    power = one_plus(x.args[0], "exp") if x.op == "log" else x.args[0] if x.op == "log1p" else None
    if power and power.op == "exp":
        return node("tanh_of_softplus", power.args[0] * power.args[1])
    return scaled_call("tanh", x)


def _tanh_slope(y: Node) -> Node:
    """Autograd gives the result y, but 1 - y² would cancel."""
    if y.op == "tanh":
        return node("sigmoid_slope", y.args[0], y.args[1] * 2) * 4
    return node("tanh_of_softplus_slope", *y.args) if y.op == "tanh_of_softplus" else 1 - y * y


def _softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    smooth = node("softplus", x * beta) / beta
    return (
        smooth if threshold >= _SOFTPLUS_IS_LINEAR and beta == 1 else where(x * beta > threshold, x, smooth)
    )


def _gelu_gate(x: Node) -> Node:
    return x * (x * x * (2 * _GELU_CUBIC) + 2 * _GELU_LINEAR)


def _gelu_slope(x: Node, approximate: str = "none") -> Node:
    if approximate == "none":
        return node("gelu_slope", x)
    # The bound keeps an overflowing x² from meeting a zero slope.
    inner_slope = minimum(x * x, 1e4) * (6 * _GELU_CUBIC) + 2 * _GELU_LINEAR
    return sigmoid(_gelu_gate(x)) + x * scaled_call("sigmoid_slope", _gelu_gate(x)) * inner_slope


def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    return where(x > 0, x * scale, node("expm1", x * input_scale) * (alpha * scale))


def _elu_backward(dy: Node, alpha: float, scale: float, input_scale: float, is_result: bool, x: Node) -> Node:
    below = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return dy * where(x <= 0, below * input_scale, scale)


def _divide(a: Node, b: Value, rounding_mode: str | None = None) -> Node:
    return to_whole(rounding_mode, node("/", a, b)) if rounding_mode else a / b


def _nan_to_num(x: Node, nan: float, posinf: float, neginf: float) -> Node:
    finite = where(node("==", x, math.inf), posinf, where(node("==", x, -math.inf), neginf, x))
    return where(node("!=", x, x), nan, finite)


def _remainder(a: Node, b: Value) -> Node:
    rest = node("fmod", a, b)
    return where(node("!=", rest, 0) & node("!=", rest < 0, lift(b) < 0), rest + b, rest)


def _logaddexp(a: Node, b: Node) -> Node:
    """Two equal infinities have no difference."""
    return maximum(a, b) + node("softplus", where(node("==", a, b), 0, -abs(a - b)))


def _sign(x: Node) -> Node:
    return where(x > 0, 1, where(x < 0, -1, 0))


_CALLS = "abs sqrt rsqrt log log1p expm1 erf erfc sin cos tan atan sinh cosh asinh copysign fmod"
_INFIX = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INFIX |= {
    f"{kind}_{name}": op for kind in ("logical", "bitwise") for name, op in (("and", "&&"), ("or", "||"))
}

FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: _call(name) for name in _CALLS.split()},
    **{name: _call(name) for name in ("minimum", "maximum", "where")},
    **{name: _call(op) for name, op in _INFIX.items()},
    **{name: functools.partial(to_whole, name) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: node("==", x, 0)),
    **dict.fromkeys(
        ("logical_xor", "bitwise_xor"), lambda a, b: node("!=", node("!=", a, 0), node("!=", b, 0))
    ),
    **dict.fromkeys(("sign", "sgn"), _sign),
    "add": lambda a, b, alpha=1: a + lift(b) * alpha,
    "sub": lambda a, b, alpha=1: a - lift(b) * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "lerp": lambda a, b, weight: where(
        abs(lift(weight)) < 0.5, a + (b - a) * weight, b - (b - a) * (1 - weight)
    ),
    "remainder": _remainder,
    "logaddexp": _logaddexp,
    "heaviside": lambda x, at_zero: where(node("==", x, 0), at_zero, where(x > 0, 1, 0)),
    "pow": _power,
    "round": lambda x: to_whole("rint", x),
    "exp": exp,
    "exp2": lambda x: node("exp2", x),
    "log2": lambda x: node("log2", x),
    "log10": lambda x: node("log", x) / math.log(10),
    "isnan": lambda x: node("!=", x, x),
    "isinf": lambda x: node("==", abs(x), math.inf),
    "nan_to_num": _nan_to_num,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "fill": lambda _x, value: lift(value),
    "zero": lambda _x: lift(0),
    "clamp": clamp,
    "clamp_min": clamp,
    "clamp_max": minimum,
    "tanh": _tanh,
    "tanh_backward": lambda dy, y: dy * _tanh_slope(y),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda dy, y: (
        dy * (node("sigmoid_slope", *y.args) if y.op == "sigmoid" else y * (1 - y))
    ),
    "log_sigmoid_forward": lambda x: -node("softplus", -x),
    "log_sigmoid_backward": lambda dy, x, _buffer: dy * sigmoid(-x),
    "softplus": _softplus,
    "softplus_backward": lambda dy, x, beta, threshold: (
        dy * where(x * beta > threshold, 1, sigmoid(x * beta))
    ),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda dy, x: dy * (sigmoid(x) + x * scaled_call("sigmoid_slope", x)),
    "mish": lambda x: x * node("tanh_of_softplus", x),
    "mish_backward": lambda dy, x: (
        dy * ((y := node("tanh_of_softplus", x)) + x * _tanh_slope(y) * sigmoid(x))
    ),
    "gelu": lambda x, approximate="none": (
        node("gelu", x) if approximate == "none" else x * sigmoid(_gelu_gate(x))
    ),
    "gelu_backward": lambda dy, x, approximate="none": dy * _gelu_slope(x, approximate),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "elu_backward": _elu_backward,
    "relu": lambda x: maximum(x, 0),
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "threshold_backward": lambda dy, x, threshold: where(x <= threshold, 0, dy),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda dy, x, slope, _is_result: where(x > 0, dy, dy * slope),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "_prelu_kernel_backward": lambda dy, x, slope: where(x > 0, dy, dy * slope),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda dy, x, low, high: where((x <= low) | (x >= high), 0, dy),
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda dy, x: where(abs(x) < 3, dy / 6, 0),
    "hardswish": lambda x: x * (clamp(x + 3, 0, 6) / 6),
    "hardswish_backward": lambda dy, x: where(x <= -3, 0, where(x >= 3, dy, dy * ((x + 1.5) / 3))),
    "hardshrink": lambda x, bound=0.5: where(abs(x) <= bound, 0, x),
    "softshrink": lambda x, bound=0.5: x - clamp(x, -bound, bound),
    **dict.fromkeys(
        ("hardshrink_backward", "softshrink_backward"), lambda dy, x, bound: where(abs(x) <= bound, 0, dy)
    ),
}
