"""The built-in ops in plain PyTorch, as a model would write them: a Problem for each family of src/ops."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._engine.abi import engine_table
from gpubench._engine.problem import Function, Problem, Tensors


def _gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def _quick_gelu(x: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.sigmoid(1.702 * wide)).to(x.dtype)


def _clamped(gate: Tensor, up: Tensor, alpha: float, limit: float, beta: float = 1) -> Tensor:
    wide = gate.float().clamp(max=limit)
    return (wide * torch.sigmoid(alpha * wide) * (up.float().clamp(-limit, limit) + beta)).to(gate.dtype)


def _situ(gate: Tensor, up: Tensor, gate_cap: float, up_cap: float) -> Tensor:
    wide = gate.float()
    activation = gate_cap * torch.tanh(wide / gate_cap) * torch.sigmoid(wide)
    return (activation * (up_cap * torch.tanh(up.float() / up_cap))).to(gate.dtype)


def _swiglustep(gate: Tensor, up: Tensor, limit: float) -> Tensor:
    return (functional.silu(gate.float()).clamp(max=limit) * up.float().clamp(-limit, limit)).to(gate.dtype)


def _xielu(x: Tensor, alpha_p: float, alpha_n: float, beta: float, eps: float) -> Tensor:
    wide = x.float()
    negative = alpha_n * (torch.expm1(wide.clamp(max=eps)) - wide)
    return (torch.where(wide > 0, alpha_p * wide * wide, negative) + beta * wide).to(x.dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "silu_and_mul": lambda gate, up: functional.silu(gate) * up,
    "mul_and_silu": lambda gate, up: functional.silu(gate) * up,
    "gelu_and_mul": lambda gate, up: functional.gelu(gate) * up,
    "gelu_tanh_and_mul": lambda gate, up: _gelu_tanh(gate) * up,
    "fatrelu_and_mul": lambda gate, up, threshold: functional.threshold(gate, threshold, 0.0) * up,
    "swigluoai_and_mul": _clamped,
    "silu_and_mul_clamp": _clamped,
    "situ_and_mul": _situ,
    "swiglustep_and_mul": _swiglustep,
    "relu2_and_mul": lambda gate, up: (torch.relu(gate.float()).square() * up).to(gate.dtype),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_fast": _gelu_tanh,
    "quick_gelu": _quick_gelu,
    "relu": torch.relu,
    "relu2": lambda x: torch.relu(x).square(),
    "xielu": _xielu,
}


class ActivationProblem(Problem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.packed = self.inputs[0].shape[-1] != self.shape[-1]
        self.activation = self.op
        self.routed = "weight" in self.params or "experts" in self.params
        self.keywords.pop("weight", None)  # A function's `weight` then gets the tensor.
        if self.packed or self.layout == "split":
            self.named_inputs = ("weight", "counts")
        if "experts" in self.params:
            self.keywords.setdefault("capacity", 0)

    def function(self) -> Function:
        """The activation of the gate and `up`, or of x. One that PyTorch has no operator for runs in fp32."""
        if self.formula:
            return self.formula
        if self.activation not in _FUNCTIONS:
            raise NotImplementedError(f"it has no {self.op}")
        function = _FUNCTIONS[self.activation]
        if inspect.isbuiltin(function):
            return function
        names = inspect.signature(function).parameters
        return functools.partial(
            function, **{name: self.params[name] for name in names if name in self.params}
        )

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        """Like a model's code, it also computes the experts' rows that hold no token."""
        function, weighted = self.function(), "weight" in self.params
        operands = 1 if self.layout == "packed" else 2

        def whole(inputs: Tensors) -> Any:
            y = function(*self.unpack(inputs[:operands]))
            return (y * inputs[operands][..., None]).to(y.dtype) if weighted else y

        return wrap(whole)

    def unpack(self, tensors: Sequence[Any]) -> list[Any]:
        if not self.packed:
            return list(tensors)
        x, *others = tensors
        if self.activation == "swigluoai_and_mul":
            return [x[..., 0::2], x[..., 1::2], *others]
        halves = x.chunk(2, dim=-1)
        return [*(reversed(halves) if self.activation == "mul_and_silu" else halves), *others]


def _pad(values: Tensor, columns: int, rows: int = 1) -> Tensor:
    """Pads with zeros, up to multiples of `columns` and `rows`."""
    padding = (0, -values.shape[-1] % columns, 0, -values.shape[-2] % rows)
    return functional.pad(values, padding) if any(padding) else values


def _encode(values: Tensor, largest: int) -> Tensor:
    """The codes of a matrix, in the format whose largest code is given. A byte holds two 4-bit codes."""
    if largest == 448:
        return values.clamp(-448, 448).to(torch.float8_e4m3fn)
    if largest == 127:
        return values.round().clamp(-128, 127).to(torch.int8)
    size = values.abs().nan_to_num(0).clamp(max=6)
    steps = torch.where(
        size < 2, (2 * size).round(), torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
    )
    codes = _pad(steps.to(torch.uint8) + 8 * values.signbit().to(torch.uint8), 2)
    return codes[..., 0::2] + 16 * codes[..., 1::2]


def _exponents(amax: Tensor, largest: int, mantissa_bits: int, rounding: str) -> Tensor:
    """The biased exponents of the scales. log2 is not exact enough to round by."""
    top = math.floor(math.log2(largest))
    carries = {"floor": 0, "even": 1 << (22 - mantissa_bits), "ceil": (2 << 23) - 1 - (largest << (23 - top))}
    finite = amax.nan_to_num(torch.finfo(torch.float32).max)
    return (((finite.view(torch.int32) + carries[rounding]) >> 23) - top).clamp(min=1)


def _laid_out(scales: Tensor, layout: str) -> Tensor:
    if layout == "columns":
        return scales.mT.contiguous().mT
    if layout == "packed":
        return _pad(scales, 4).view(torch.int32).mT.contiguous().mT
    if layout == "rows":
        return scales
    padded = _pad(scales, 4, 128)
    tiles = padded.reshape(-1, 4, 32, padded.shape[-1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(padded.shape)


class QuantizeProblem(ActivationProblem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.activation, _, self.format = self.op.rpartition("_")
        self._info = engine_table("formats")[self.format]  # torch.compile cannot trace this call.
        if self.params.get("scale") == "static":
            del self.keywords["scale"]  # A function's `scale` then gets the tensor.
            self.named_inputs += ("scale",)
        self.named_inputs += ("global_scale",)
        self.keywords.setdefault("scale_layout", "rows")

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        function, weighted = self.function(), "weight" in self.params
        operands = 1 if self.layout == "packed" else 2

        def whole(inputs: Tensors) -> Any:
            y = function(*(operand.float() for operand in self.unpack(inputs[:operands])))
            return self._quantize(y * inputs[operands][..., None] if weighted else y, inputs[-1])

        return wrap(whole)

    def outputs_in(self, result: object, inputs: Tensors) -> list[Tensor]:
        """PyTorch computes with few of the narrow dtypes, so bytes may stand for them."""
        found = super().outputs_in(result, inputs)
        for place, (tensor, spec) in enumerate(zip(found, self.outputs, strict=False)):
            if tensor.dtype == torch.uint8 and spec.dtype.itemsize == 1:
                found[place] = tensor.view(spec.dtype)
        return found

    def _quantize(self, y: Tensor, given: Tensor) -> Any:
        params, width = self.params, y.shape[-1]
        info = self._info
        largest, group = info["largest"], info["group"]
        if params.get("scale") == "static":
            return _encode(y / given, largest)
        group = min(group or (width if params["scale"] == "token" else params["group"]), width)
        groups = _pad(y, group).unflatten(-1, (-1, group))
        amax = groups.abs().amax(dim=-1)
        layout = params.get("scale_layout", "rows")
        if self.format == "nvfp4":
            rounded = _encode(given * (amax / 6), 448)
            stored, scales = rounded.view(torch.uint8), rounded.float() / given
        elif params.get("scale_type") == "fp32":
            stored = scales = (amax / largest).clamp(min=1 / (448 * 512))
        else:
            floored = amax.clamp(min=largest / (448 * 512)) if "scale_type" in params else amax
            exponents = _exponents(
                floored, largest, info["mantissa_bits"], params.get("scale_rounding", "ceil")
            )
            scales = (exponents << 23).view(torch.float32)
            stored = scales if self.outputs[1].dtype == torch.float32 else exponents.to(torch.uint8)
        codes = _encode((groups / scales[..., None]).flatten(-2)[..., :width], largest)
        return codes, _laid_out(stored, layout)


class LinearProblem(Problem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.keywords.pop("bias")  # A function's `bias` then gets the tensor.
        alone = request | {"problem": request["problem"] | {"op": self.op.removeprefix("linear_")}}
        self._activation = (QuantizeProblem if "scale_type" in self.params else ActivationProblem)(alone)
        self._activation.packed = self.layout == "packed"
        self._activation.params = {"scale": "block", "group": 128} | self.params

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        self._activation.formula = self.formula
        activate, count = (
            self._activation.eager(lambda function: function),
            1 if self.layout == "packed" else 2,
        )
        return wrap(lambda x: activate([functional.linear(x[0], *x[1 + i :: count]) for i in range(count)]))

    def outputs_in(self, result: object, inputs: Tensors) -> list[Tensor]:
        return self._activation.outputs_in(result, inputs)


class ClampProblem(Problem):
    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        return wrap(lambda inputs: inputs[0].clamp(min=1) - 1)


def _lookup(weights: Tensor, indices: Tensor) -> Tensor:
    # The backward of index_select adds atomically, where that of plain indexing would sort.
    return weights.index_select(0, indices.flatten()).view(indices.shape)


def _bias(kind: str, tables: tuple[Tensor, ...], places: Tensor) -> Tensor:
    terms = []
    if kind != "time":
        terms.append(_lookup(tables[0], places - places[:, None] + len(places) - 1))
    if kind != "position":
        weights, stamps = tables[-2:]
        elapsed = (stamps[:, None, 1:, None] - stamps[:, None, None, :-1]).clamp(min=0)
        terms.append(_lookup(weights, (elapsed.double() / 60).sqrt().long().clamp(max=len(weights) - 1)))
    return sum(terms[1:], terms[0])


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor,
    *tables: Tensor,
    max_length: int,
    bias: str,
    alpha: float,
) -> Tensor:
    total, heads, width = q.shape
    count = len(offsets) - 1
    tokens, places = (torch.arange(end, device=q.device) for end in (total, max_length))
    sequences = torch.bucketize(tokens, offsets, right=True) - 1
    rows = sequences * max_length + tokens - offsets[sequences]

    def padded(x: Tensor) -> Tensor:
        spread = x.new_zeros(count * max_length, heads, width).index_copy(0, rows, x)
        return spread.view(count, max_length, heads, width).transpose(1, 2)

    scores = padded(q) @ padded(k).transpose(2, 3) * alpha
    if tables:
        scores = scores + _bias(bias, tables, places).to(q.dtype)
    weights = torch.where(places <= places[:, None], functional.silu(scores) / max_length, 0)
    return (weights @ padded(v)).transpose(1, 2).flatten(0, 1).index_select(0, rows)


class AttentionProblem(Problem):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.keywords["max_length"] = self.shape[2]
        self.keywords.setdefault("alpha", self.params["head_dim"] ** -0.5)

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        options = {name: self.keywords[name] for name in ("max_length", "bias", "alpha")}
        return wrap(lambda inputs: _attention(*inputs, **options))


# By the names of the folders of src/ops.
_FAMILIES: dict[str, type[Problem]] = {
    "activation": ActivationProblem,
    "quantize": QuantizeProblem,
    "clamp": ClampProblem,
    "attention": AttentionProblem,
    "linear": LinearProblem,
}


def builtin_problem(request: dict[str, Any]) -> Problem:
    return _FAMILIES[request["problem"]["family"]](request)
