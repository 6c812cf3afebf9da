"""An op's own axes, and their values on the way to and from JSON."""

from __future__ import annotations

import ast
import enum
import inspect
import math
import re
from dataclasses import dataclass, field
from typing import Any

import torch

Scalar = bool | int | float | str

_KINDS = {bool: "bool", int: "int", float: "float", str: "text"}
_TRUTH_VALUES = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str
    required: bool
    default: Scalar | None
    python_default: Any = field(default=None, repr=False, compare=False)

    @staticmethod
    def of(declared: inspect.Parameter) -> Parameter:
        required = declared.default is declared.empty
        default = None if required else declared.default
        # An annotation is a text under `from __future__ import annotations`.
        annotation = getattr(declared.annotation, "__name__", str(declared.annotation))
        annotated = next((kind for type_, kind in _KINDS.items() if type_.__name__ == annotation), "any")
        kind = annotated if required else _KINDS.get(type(default), "any")
        if (kind, annotated) == ("int", "float"):
            kind = "float"
        return Parameter(declared.name, kind, required, None if required else _to_json(default), default)

    def to_python(self, value: Scalar) -> Any:
        """Raises ValueError if the value is not of this parameter's kind."""
        if self.kind == "text":
            return str(value)
        if self.kind == "float":
            return float(value)
        if self.kind == "bool":
            if str(value).lower() not in _TRUTH_VALUES:
                raise ValueError(value)
            return _TRUTH_VALUES[str(value).lower()]
        if self.kind == "int":
            if isinstance(value, float) and not value.is_integer():
                raise ValueError(value)
            return int(value)
        if not self.required and value == self.default:
            return self.python_default
        if isinstance(self.python_default, enum.Enum):
            return self._member(str(value))
        if isinstance(self.python_default, tuple | list):
            return type(self.python_default)(_from_text(part) for part in str(value).split("x"))
        return _from_text(value) if isinstance(value, str) else value

    def _member(self, name: str) -> enum.Enum:
        members: dict[str, enum.Enum] = type(self.python_default).__members__
        if name not in members:
            raise ValueError(name)
        return members[name]


def _to_json(value: object) -> Scalar:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bool | int | float | str):
        return value
    if value is None:
        return "none"
    if isinstance(value, torch.dtype | torch.device):
        return str(value).removeprefix("torch.")
    if isinstance(value, tuple | list):
        return re.sub(r"[,/\s]", "_", "x".join(str(_to_json(item)) for item in value)) or "empty"
    return re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))


def _from_text(text: str) -> Any:
    words = {"none": None, "true": True, "false": False, "inf": math.inf, "-inf": -math.inf}
    if text.lower() in words:
        return words[text.lower()]
    short_dtypes = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
    if isinstance(dtype := vars(torch).get(short_dtypes.get(text, text.removeprefix("torch."))), torch.dtype):
        return dtype
    if re.fullmatch(r"\d+(x\d+)+", text):
        return tuple(int(part) for part in text.split("x"))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
