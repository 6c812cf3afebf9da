"""Connects the oracle of a user's op to the engine's buffers and streams."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.abi import Addresses
from gpubench._engine.tensors import bits_of, device_of, on_stream, return_idle_memory, torch_dtype, view_of
from gpubench._run.judge_process import JudgeProcess, NoJudgeProcess, RemoteInstance
from gpubench._user_op.grading import fails
from gpubench._user_op.input_sets import HARD_SETS, INPUT_SETS
from gpubench._user_op.instance import Instance, Point
from gpubench._user_op.op import UserOp, tensors_json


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


class EngineOracle:
    def __init__(self, op: UserOp, source: str, request: dict[str, Any], judge: JudgeProcess | None) -> None:
        """Without a judge's process, the truth is kept in this one."""
        case, settings = request["problem"], request["settings"]
        self._device, self._needed = device_of(request["device"]), settings["accuracy"]
        # PyTorch's default stream is apart from the engine's, unless the engine has taken that one.
        shares_default = self._device.type == "cuda" and not request["stream"]
        self._stream = _side_stream(self._device).cuda_stream if shares_default else 0
        sizes = {"rows": 1, "d": 1} | dict(zip(op.describe()["dimensions"], case["shape"], strict=True))
        self._is_full_check = settings["full_check"]
        point = Point(
            **sizes,
            dtype=torch_dtype(case["dtype"]),
            params=case["params"],
            mode=case["mode"],
            device=self._device,
            seed=settings["seed"],
            free_bytes=request["free_bytes"],
            tolerance=(settings["rtol"], settings["atol"]) if "rtol" in settings else None,
            is_varied=settings["varied_inputs"],
            is_full_check=settings["full_check"],
        )
        self._instance: Instance | RemoteInstance
        self._pairs: dict[tuple[int, int], list[tuple[Tensor, Tensor]]] = {}
        details = {}
        with self._off_engine_stream():
            try:
                self._instance = RemoteInstance(judge, op, source, point) if judge else op.instance(point)
            except NoJudgeProcess as error:
                self._instance = op.instance(point)
                details = {"judge": f"in the providers' process, since the card allows no other: {error}"}
        instance = self._instance
        self._outline, self.is_remote = instance.outline, isinstance(instance, RemoteInstance)
        binding = instance.binding if isinstance(instance, RemoteInstance) else instance
        self.problem = op.problem(request, binding)
        self.problem.details |= details
        # The engine and the providers allocate next.
        return_idle_memory(only_if_short=False)

    def close(self) -> None:
        if isinstance(self._instance, RemoteInstance):
            self._instance.close()

    @contextlib.contextmanager
    def _off_engine_stream(self) -> Iterator[None]:
        """Runs the block off the engine's stream, for work that allocates.

        PyTorch keeps a pool of memory for each stream, and the providers' graphs go on writing to the
        temporaries that they have freed into the engine's. Nor can a provider's `empty` then hold the truth.
        """
        if self._device.type != "cuda":
            yield
            return
        torch.cuda.synchronize(self._device)
        with on_stream(self._stream):
            yield
        torch.cuda.synchronize(self._device)

    def describe(self) -> dict[str, Any]:
        outline = self._outline
        left_out = ("given", "fresh", *(() if self._is_full_check else HARD_SETS))
        return tensors_json(outline) | {
            "read_bytes": outline.read_bytes,
            "write_bytes": max(outline.write_bytes, 0 if outline.read_bytes else 1),
            "flops": outline.flops,
            "random_launches": outline.random_launches,
            "in_own_process": self.is_remote,
            "varied_inputs": [
                {"name": name, "description": words}
                for name, words in INPUT_SETS.items()
                if name not in left_out
            ],
        }

    def choose_inputs(self, name: str) -> bool:
        """Freeing PyTorch's cache is safe here, since no CUDA graph has been recorded yet."""
        self._pairs.clear()
        return_idle_memory(only_if_short=True)
        with self._off_engine_stream():
            applies = self._instance.choose(name)
        return_idle_memory(only_if_short=name != "given")
        return applies

    def resolution(self) -> dict[str, Any]:
        if not self.problem.is_judged:
            return {}
        error, doubt = self._instance.resolution()
        return {"relative_error": error if math.isfinite(error) else None, "doubt": doubt}

    def row_axes(self) -> dict[str, list[int | None]]:
        self._pairs.clear()
        with self._off_engine_stream():
            return self._instance.row_axes() if self.problem.is_judged else {}

    def _in_slots(self, addresses: Addresses, index: int) -> Tensor:
        """The input or output with this index among all the tensors, in every slot."""
        inputs = self._outline.inputs
        slot_bytes = addresses.input_stride_bytes if index < len(inputs) else addresses.output_stride_bytes
        spec = [*inputs, *self._outline.outputs][index]
        return view_of(addresses.tensors[index], spec, self._device, addresses.slots, slot_bytes)

    def _inputs_and_values(self, addresses: Addresses) -> list[tuple[Tensor, Tensor]]:
        """Each input's slots and its value, as bits. Cached, since a model has hundreds of inputs."""
        key = addresses.tensors[0] if self._outline.inputs else 0, addresses.slots
        if key not in self._pairs:
            pairs = []
            for index, spec in enumerate(self._outline.inputs):
                once = tuple(slice(None if stride else 1) for stride in spec.strides)
                held = self._in_slots(addresses, index)[(slice(None), *once)]
                pairs.append((bits_of(held), bits_of(self._instance.values[index][once])))
            self._pairs[key] = pairs
        return self._pairs[key]

    def fill(self, addresses: Addresses) -> None:
        with on_stream(self.problem.stream):
            for held, value in self._inputs_and_values(addresses):
                held.copy_(value)

    def changed_elements(self, addresses: Addresses, index: int) -> int:
        with self._off_engine_stream():
            held, value = self._inputs_and_values(addresses)[index]
            if torch.equal(held, value.expand_as(held)):
                return 0
            # Counting takes eight bytes for each element.
            return sum(int(part.count_nonzero()) for part in (held != value).reshape(-1).split(1 << 26))

    def _graded(self, addresses: Addresses) -> list[Tensor]:
        inputs, outputs = self._outline.inputs, self._outline.outputs
        in_place = [index for index, spec in enumerate(inputs) if spec.in_place]
        return [
            self._in_slots(addresses, index)
            for index in (*range(len(inputs), len(inputs) + len(outputs)), *in_place)
        ]

    def observe(self, addresses: Addresses, launch: int) -> None:
        with self._off_engine_stream():
            self._instance.observe([tensor[0] for tensor in self._graded(addresses)], launch)

    def grade(self, addresses: Addresses) -> list[dict[str, Any]]:
        """Gives the accuracy of the first slot, and of each other that differs from it."""
        if not self.problem.is_judged:
            return []
        with self._off_engine_stream():
            written = self._graded(addresses)
            slots = {0}
            for bits in map(bits_of, written if addresses.slots > 1 else []):
                differs = (bits != bits[0]).reshape(addresses.slots, bits[0].numel()).any(dim=1)
                slots.update(differs.nonzero().flatten().tolist())
            grades = []
            for slot in sorted(slots):
                grades.append(self._instance.grade([tensor[slot] for tensor in written], self._needed))
                if fails(grades[-1], self._needed):
                    break
        return [_strict_json(grade) for grade in grades]
