"""Random tensors for a definition. Its format has no distributions, so names must say what they are."""

from __future__ import annotations

import math
import re

import torch
from torch import Tensor

from gpubench._problem_files.schema import Declared
from gpubench._user_op.formats import has_arithmetic

_WIDEST_INTEGER = 1024


def _floats(name: str, shape: list[int], device: torch.device) -> Tensor:
    normal = torch.randn(shape, dtype=torch.float32, device=device)
    if re.search(r"(^|_)(r?std|var|variance)\d*$", name):
        return normal.abs_().add_(0.1)
    if re.search(r"(^|_)probs$|^(attn|attention|routing)_weights$", name) and shape:
        return normal.softmax(-1)
    if name in ("attention_mask", "causal_mask") and len(shape) > 1 and shape[-1] == shape[-2]:
        return normal.fill_(-math.inf).triu_(1)
    if name.endswith("_mask"):
        return normal.gt_(0)
    if name in ("A_log", "g"):  # the logarithm of a decay
        return normal.uniform_(-5, -1 if name == "A_log" else 0)
    if name == "A_cumsum":
        return normal.uniform_(-0.1, 0).cumsum(-1)
    if re.search(r"(^|_)(weights?|projs?|weight_matrix)\d*$", name) and len(shape) > 1:
        return normal.div_(math.sqrt(max(shape[-1], 1)))
    return normal


def random_tensor(declared: Declared, shape: list[int], device: torch.device) -> Tensor:
    dtype = declared.dtype
    if dtype is None:
        raise declared.node["dtype"].unexpected('a dtype, since there is no "init" that makes this input')
    if has_arithmetic(dtype):
        return _floats(declared.name, shape, device).clamp_(min=torch.finfo(dtype).min).to(dtype)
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
