"""The gated ops stored as narrow codes with scales, in plain PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gpubench._problem import Function, Tensors
from gpubench.families.activation import ActivationProblem

# Each format's largest code, the bits of a code's fraction, and its group if it fixes one.
_FORMATS = {
    "fp8": (448, 3, 0),
    "int8": (127, 6, 0),
    "mxfp8": (448, 3, 32),
    "nvfp4": (6, 1, 16),
    "mxfp4": (6, 1, 32),
}


def _pad(values: Tensor, columns: int, rows: int = 1) -> Tensor:
    """With zeros, up to multiples of these."""
    padding = (0, -values.shape[-1] % columns, 0, -values.shape[-2] % rows)
    return functional.pad(values, padding) if any(padding) else values


def _encode(values: Tensor, largest: int) -> Tensor:
    """The codes of a matrix. Those of four bits come as bytes."""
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


def _exponents(amax: Tensor, largest: int, fraction_bits: int, rounding: str) -> Tensor:
    """The biased exponents of the scales. log2 is not exact enough to round by."""
    top = math.floor(math.log2(largest))
    carry = {"floor": 0, "even": 1 << (22 - fraction_bits), "ceil": (2 << 23) - 1 - (largest << (23 - top))}[
        rounding
    ]
    finite = amax.nan_to_num(torch.finfo(torch.float32).max)
    return (((finite.view(torch.int32) + carry) >> 23) - top).clamp(min=1)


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
        if self.params.get("scale") == "static":
            del self.keywords["scale"]  # A function's `scale` then gets the tensor.
            self.named_inputs += ("scale",)
        self.named_inputs += ("global_scale",)
        self.keywords.setdefault("scale_layout", "rows")

    def eager(self, wrap: Callable[[Function], Function]) -> Callable[[Tensors], Any]:
        function, weighted = self.function(), "weight" in self.params
        operands = 1 if self.layout == "packed" else 2

        def whole(inputs: Tensors) -> Any:
            y = function(*(operand.float() for operand in self.apart(inputs[:operands])))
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
        largest, fraction_bits, group = _FORMATS[self.format]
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
            exponents = _exponents(floored, largest, fraction_bits, params.get("scale_rounding", "ceil"))
            scales = (exponents << 23).view(torch.float32)
            stored = scales if self.outputs[1].dtype == torch.float32 else exponents.to(torch.uint8)
        return _encode((groups / scales[..., None]).flatten(-2)[..., :width], largest), _laid_out(
            stored, layout
        )


PROBLEM = QuantizeProblem
