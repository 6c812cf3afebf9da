"""The oracle of a user's op, on the engine's memory."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gpubench._abi import Addresses
from gpubench._callbacks import MUCH_MEMORY
from gpubench._ops import UserOp, tensors_json
from gpubench._tensors import device_of, on_stream, torch_dtype, view_of
from gpubench._user_op import INPUT_SETS
from gpubench._user_op.layout import bits_of


def _strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Oracle:
    def __init__(self, op: UserOp, request: dict[str, Any]) -> None:
        case, settings = request["problem"], request["settings"]
        self._device, self._needed = device_of(request["device"]), settings["accuracy"]
        # PyTorch's default stream is apart from the engine's, unless the engine has taken that one.
        shares_default = self._device.type == "cuda" and not request["stream"]
        self._stream = _side_stream(self._device).cuda_stream if shares_default else 0
        sizes = {"rows": 1, "d": 1} | dict(zip(op.describe()["dimensions"], case["shape"], strict=True))
        with self._apart_from_providers():
            self._instance = op.instance(
                **sizes,
                dtype=torch_dtype(case["dtype"]),
                params=case["params"],
                mode=case["mode"],
                device=self._device,
                seed=settings["seed"],
                free_bytes=request["free_bytes"],
                tolerance=(settings["rtol"], settings["atol"]) if "rtol" in settings else None,
            )
        self.problem = op.problem(request, self._instance)
        self._return_much_memory()

    def _return_much_memory(self) -> None:
        """The engine and the providers allocate next. No graph has been recorded yet."""
        if self._device.type == "cuda" and torch.cuda.memory_reserved(self._device) > MUCH_MEMORY:
            torch.cuda.empty_cache()

    @contextlib.contextmanager
    def _apart_from_providers(self) -> Iterator[None]:
        """Whatever allocates stays off the engine's stream.

        PyTorch keeps a pool of memory for each stream, and the providers' graphs go on writing to the
        temporaries that they have freed into the engine's. Nor can they then find a right answer in `empty`.
        """
        if self._device.type != "cuda":
            yield
            return
        torch.cuda.synchronize(self._device)
        with on_stream(self._stream):
            yield
        torch.cuda.synchronize(self._device)

    def describe(self) -> dict[str, Any]:
        instance = self._instance
        varied = [(name, words) for name, words in INPUT_SETS.items() if name not in ("given", "fresh")]
        return tensors_json(instance) | {
            "read_bytes": instance.read_bytes,
            "write_bytes": max(instance.write_bytes, 0 if instance.read_bytes else 1),
            "flops": instance.flops,
            "random_launches": 0,
            "in_own_process": False,
            "varied_inputs": [{"name": name, "description": words} for name, words in varied],
        }

    def choose_inputs(self, name: str) -> bool:
        with self._apart_from_providers():
            applies = self._instance.choose(name)
        if name == "given":
            self._return_much_memory()
        return applies

    def resolution(self) -> dict[str, Any]:
        return {"relative_error": 0.01, "doubt": ""} if self.problem.is_judged else {}

    def row_axes(self) -> dict[str, list[int | None]]:
        return {}

    def _in_slots(self, addresses: Addresses, index: int) -> Tensor:
        """The input or output with this index among all the tensors, in every slot."""
        inputs = self._instance.inputs
        slot_bytes = addresses.input_stride_bytes if index < len(inputs) else addresses.output_stride_bytes
        spec = [*inputs, *self._instance.outputs][index]
        return view_of(addresses.tensors[index], spec, self._device, addresses.slots, slot_bytes)

    def _input_and_value(self, addresses: Addresses, index: int) -> tuple[Tensor, Tensor]:
        """Both are bits, with one element in each expanded dimension."""
        once = tuple(slice(None if stride else 1) for stride in self._instance.inputs[index].strides)
        held = self._in_slots(addresses, index)[(slice(None), *once)]
        return bits_of(held), bits_of(self._instance.values[index][once])

    def fill(self, addresses: Addresses) -> None:
        with on_stream(self.problem.stream):
            for index in range(len(self._instance.inputs)):
                held, value = self._input_and_value(addresses, index)
                held.copy_(value)

    def changed_elements(self, addresses: Addresses, index: int) -> int:
        with self._apart_from_providers():
            held, value = self._input_and_value(addresses, index)
            if torch.equal(held, value.expand_as(held)):
                return 0
            # Counting takes eight bytes for each element.
            return sum(int(part.count_nonzero()) for part in (held != value).reshape(-1).split(1 << 26))

    def grade(self, addresses: Addresses) -> list[dict[str, Any]]:
        """Gives the accuracy of the first slot, and of each other that differs from it."""
        inputs, outputs = self._instance.inputs, self._instance.outputs
        indices = [
            *range(len(inputs), len(inputs) + len(outputs)),
            *(i for i, s in enumerate(inputs) if s.in_place),
        ]
        if not self.problem.is_judged:
            return []
        with self._apart_from_providers():
            written = [self._in_slots(addresses, index) for index in indices]
            slots = {0}
            for bits in map(bits_of, written if addresses.slots > 1 else []):
                differs = (bits != bits[0]).reshape(addresses.slots, bits[0].numel()).any(dim=1)
                slots.update(differs.nonzero().flatten().tolist())
            grades = []
            for slot in sorted(slots):
                grades.append(self._instance.grade([tensor[slot] for tensor in written], self._needed))
                if grades[-1]["first_bad"]:
                    break
        return [_strict_json(grade) for grade in grades]
