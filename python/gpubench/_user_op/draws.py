"""Seeds the random draws of a user's code, and tells inputs that are plain noise from structured ones."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from gpubench._engine.tensors import dense_tensors, fills_storage
from gpubench._user_op import operators
from gpubench._user_op.tape import DispatchMode


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    with contextlib.ExitStack() as restore:
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed % 2**63)
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        yield


_NORMAL = ("randn", "randn_like", "normal")
_UNIFORM = ("rand", "rand_like", "uniform")
_AFFINE = ("_to_copy", "clone", "copy", "mul", "div", "add", "sub", "rsub", "neg")


@dataclass(frozen=True)
class Origin:
    draws: frozenset[int] = frozenset()  # the random draws that the tensor was made from, numbered in order
    is_noise: bool = False  # It is one draw, only scaled, shifted or cast, so any values would do.
    is_linear: bool = True  # It grows no faster than its draws, and none of them is an exponent.


class Draws(DispatchMode):
    def __init__(self, alterations: Mapping[int, Callable[[Tensor], None]] | None = None) -> None:
        """Each alteration changes one draw in place, before `inputs` goes on with it."""
        super().__init__()
        self._alterations = alterations or {}
        self._origins: dict[StorageWeakRef, Origin] = {}
        self.sizes: list[int] = []
        self.normal: set[int] = set()  # the normal draws, which could have given any real number
        self.indexing: set[int] = set()  # the draws that are cast to integers, which may be indices

    def origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(StorageWeakRef(tensor.untyped_storage()), Origin())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not hasattr(func, "_schema") or func.is_view:
            return result
        named = dict(zip(operators.parameters_of(func), args, strict=False)) | (kwargs or {})
        name = operators.name_of(func)
        operands = dense_tensors([value for key, value in named.items() if (name, key) != ("copy", "self")])
        for tensor in dense_tensors(result):
            if operators.draws(func, named):
                origin = self._drawn(name, tensor)
            else:
                origin = self._derived(name, operands, tensor)
            if not fills_storage(tensor):
                origin = Origin(origin.draws | self.origin(tensor).draws, False, origin.is_linear)
            self._origins[StorageWeakRef(tensor.untyped_storage())] = origin
        return result

    def _drawn(self, name: str, tensor: Tensor) -> Origin:
        number = len(self.sizes)
        self.sizes.append(tensor.numel())
        if name in _NORMAL:
            self.normal.add(number)
        if number in self._alterations:
            self._alterations[number](tensor)
        return Origin(frozenset([number]), is_noise=name in _NORMAL + _UNIFORM)

    def _derived(self, name: str, operands: list[Tensor], result: Tensor) -> Origin:
        if operators.reads_only_the_shape(name) or name in ("fill", "zero"):
            return Origin()
        drawn = [(tensor, origin) for tensor in operands if (origin := self.origin(tensor)).draws]
        draws = frozenset(number for _, origin in drawn for number in origin.draws)
        if name in _AFFINE and result.dtype in (torch.int32, torch.int64):
            self.indexing.update(*(origin.draws for tensor, origin in drawn if tensor.is_floating_point()))
        has_one_source = len(drawn) == 1 and sum(tensor.numel() > 1 for tensor in operands) <= 1
        is_noise = name in _AFFINE and has_one_source and drawn[0][1].is_noise
        is_linear = (name in _AFFINE or name in operators.MOVING) and all(item.is_linear for _, item in drawn)
        return Origin(draws, is_noise, is_linear)
