"""Random tensors for a definition. Its format has no distributions, so names must say what they are."""

from __future__ import annotations

import math
import re

import torch
from torch import Tensor

from gpubench._problem_files.schema import Declared
from gpubench._user_op.formats import has_arithmetic

_WIDEST_INTEGER = 1024
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_DECAYS = {"A": (-1, -0.001), "A_log": (-5, -1), "g": (-5, 0), "A_cumsum": (-0.1, 0)}


def _floats(declared: Declared, shape: list[int], device: torch.device, *, is_product: bool) -> Tensor:
    """The rules are SOL-ExecBench's, but `probs` are probabilities, and a product's `A` is no decay."""
    name, described = declared.name, declared.node.get("description", "").of(str).lower()
    normal = torch.randn(shape, dtype=torch.float32, device=device)
    if affine := re.search(r"norm\d*_(weight|bias)$", name):
        return normal.fill_(affine[1] == "weight")
    is_causal = name in ("attention_mask", "causal_mask") or (
        "attention mask" in described and "causal" in described
    )
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return normal.fill_(torch.finfo(declared.dtype or normal.dtype).min).triu_(1)
    is_binary = re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", described)
    if name in _BINARY_MASKS or (name.endswith("_mask") and is_binary):
        return normal.gt_(0)
    if table := re.fullmatch(r"(cos|sin)(?:_cached)?|rope_(cos|sin)", name):
        angles = normal.clamp_(-math.pi, math.pi)
        return angles.cos_() if "cos" in table.groups() else angles.sin_()
    if re.search(r"(^|_)(r?std|var|variance)\d*$", name):
        return normal.abs_().add_(0.1)
    if name in _DECAYS and not is_product:
        # The clamp marks these as having a range, which no check then leaves.
        decays = normal.uniform_(*_DECAYS[name]).clamp_(max=0)
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    is_softmax = "softmax" in described and "output" in described
    if (is_softmax or re.search(r"(^|_)probs$|^(attn|attention|routing)_weights$", name)) and shape:
        return normal.softmax(-1)
    if re.search(r"(^|_)(weights?|projs?|weight_matrix)\d*$", name) and len(shape) > 1:
        return normal.div_(math.sqrt(max(shape[-1], 1)))
    return normal


def random_tensor(declared: Declared, shape: list[int], device: torch.device, *, is_product: bool) -> Tensor:
    dtype = declared.dtype
    if dtype is None:
        raise declared.node["dtype"].unexpected('a dtype, since there is no "init" that makes this input')
    if has_arithmetic(dtype):
        return _floats(declared, shape, device, is_product=is_product).to(dtype)
    if dtype == torch.bool:
        return torch.randint(2, shape, device=device).bool()
    if "float4" in str(dtype):  # Every byte is a pair of numbers, and the shape counts numbers.
        pairs = [*shape[:-1], *(size // 2 for size in shape[-1:])]
        return torch.randint(256, pairs, dtype=torch.uint8, device=device).view(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float32, device=device).clamp_(-2, 2).to(dtype)
    limits = torch.iinfo(dtype)
    least, most = max(limits.min, -_WIDEST_INTEGER), min(limits.max + 1, _WIDEST_INTEGER)
    return torch.randint(least, most, shape, device=device).to(dtype)
