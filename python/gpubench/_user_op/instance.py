"""One case of a user's op: its tensors, its counts, its inputs and its grades."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gpubench._user_op import grading
from gpubench._user_op.calls import Calls, python_params
from gpubench._user_op.definition import Definition, Function
from gpubench._user_op.input_sets import DERIVATIONS
from gpubench._user_op.large import LargeOracle
from gpubench._user_op.layout import Spec
from gpubench._user_op.oracle import WholeOracle
from gpubench._user_op.parameters import Scalar
from gpubench._user_op.pieces import choose_cut
from gpubench._user_op.runs import Runner
from gpubench._user_op.signature import OnTensors, find_gradients, survey, unique

# A backward pass does about twice the arithmetic of its forward pass.
_FLOPS_OVER_FORWARD = {"fwd": 1, "bwd": 2, "fwd_bwd": 3}


class Instance:
    def __init__(
        self,
        definition: Definition,
        *,
        rows: int,
        d: int,
        dtype: torch.dtype,
        params: Mapping[str, Scalar],
        mode: str,
        device: torch.device,
        seed: int,
        free_bytes: int,
        tolerance: tuple[float, float] | None,
    ) -> None:
        self.definition, self._mode, self._tolerance = definition, mode, tolerance
        self.params = python_params(definition, params)
        axes = {"rows": rows, "d": d, "dtype": dtype, "device": device}
        self._calls = calls = Calls(definition, self.params, axes, seed, free_bytes)
        self.arguments, self.argument_names = calls.arguments, calls.argument_names
        self._survey()
        self.changed, self.returned_aliases = self._signature.changed, self._signature.returned_aliases
        inputs, outputs = self._describe_tensors()
        graded = [*outputs, *(spec for spec in inputs if spec.in_place)]
        runner = Runner(definition, calls, self._signature, graded, mode=mode, device=device)
        given = runner.run(calls.tensors, seed)
        cut = choose_cut(runner, given, free_bytes)
        self._oracle = LargeOracle(runner, given, seed, cut) if cut else WholeOracle(runner, given, seed)
        self.remark = self._oracle.remark
        self._graded = [(spec.dtype, spec.shape) for spec in graded]
        partial = {name for name, mask in zip(runner.names, given.specified, strict=True) if mask is not None}
        self.inputs = [replace(spec, partly_specified=spec.name in partial) for spec in inputs]
        self.outputs = [replace(spec, partly_specified=spec.name in partial) for spec in outputs]
        self._count(given.tape.flops)
        self._chosen = "given"

    def _survey(self) -> None:
        calls, place = self._calls, self.definition.place(self.definition.reference)
        with calls.running("reference"):
            self._signature = survey(calls.reference, calls.tensors, calls.tensor_names, place)
            reason = (
                "" if self._mode == "fwd" else find_gradients(self._signature, calls.reference, calls.tensors)
            )
        if reason:
            raise NotImplementedError(reason)

    def _describe_tensors(self) -> tuple[list[Spec], list[Spec]]:
        signature, calls = self._signature, self._calls
        inputs = [Spec.of(*pair) for pair in zip(calls.tensor_names, calls.tensors, strict=True)]
        if self._mode == "fwd":
            inputs = [replace(spec, in_place=index in self.changed) for index, spec in enumerate(inputs)]
            outputs = signature.results[: len(signature.results) - len(self.changed)]
        else:
            results = [
                replace(spec, name=f"{spec.name}_out") if spec.name in calls.tensor_names else spec
                for spec in signature.results
            ]
            gradients = [Spec.contiguous(f"d{inputs[i].name}", calls.tensors[i]) for i in signature.leaves]
            dys = [results[index] for index in signature.differentiable]
            inputs += [replace(spec, name=f"d{spec.name}" if len(dys) > 1 else "dy") for spec in dys]
            outputs = [*(results if self._mode == "fwd_bwd" else []), *gradients]
        specs = [*inputs, *outputs]
        names = unique([spec.name for spec in specs])
        specs = [replace(spec, name=name) for spec, name in zip(specs, names, strict=True)]
        return specs[: len(inputs)], specs[len(inputs) :]

    def _count(self, counted_flops: int) -> None:
        """`bytes` and `flops` describe the forward pass. Other modes are scaled to match."""
        self.read_bytes = _bytes(self.inputs)
        self.write_bytes = _bytes([*self.outputs, *(spec for spec in self.inputs if spec.in_place)])
        if (stated := self._calls.count("bytes")) is not None:
            usual = self.read_bytes + self.write_bytes
            forward = _bytes([*self.inputs[: len(self._calls.tensors)], *self._signature.results])
            total = stated if self._mode == "fwd" else stated * usual // max(forward, 1)
            self.read_bytes = total * self.read_bytes // max(usual, 1)
            self.write_bytes = total - self.read_bytes
        stated = self._calls.count("flops")
        self.flops = counted_flops if stated is None else stated * _FLOPS_OVER_FORWARD[self._mode]

    @property
    def values(self) -> list[Tensor]:
        return self._oracle.values

    def forward(
        self, function: OnTensors, tensors: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Runs under autograd. Gives all results, those with a dy, and the leaves with a gradient."""
        return self._signature.forward(function, tensors[: len(self._calls.tensors)])

    def call_reference(self, tensors: Sequence[Tensor], function: Function | None = None) -> Any:
        return self._calls.reference(tensors, function)

    def choose(self, input_set: str) -> bool:
        """Makes `values` and the truth those of the set. If it does not apply, they are the given ones."""
        if input_set == self._chosen:
            return True
        self._chosen = "given"
        if not self._oracle.choose(input_set):
            return False
        self._chosen = input_set
        return True

    def grade(self, got: Sequence[Tensor], needed: str) -> dict[str, Any]:
        """Grades the outputs, followed by the in-place inputs. Then it zeroes their unspecified elements."""
        if [(tensor.dtype, tensor.shape) for tensor in got] != self._graded:
            raise ValueError(f"the graded tensors must be {self._graded}")
        derivation = DERIVATIONS.get(self._chosen)
        rules = grading.Rules(
            tolerance=self._tolerance,
            is_backward=self._mode != "fwd",
            is_derived=derivation is not None,
            is_enlarged=derivation is not None and derivation.enlarges,
        )
        with self._calls.guarding("grading", self.definition.reference), torch.no_grad():
            return self._oracle.grade([spec.name for spec in self.inputs], got, needed, rules)


def _bytes(specs: Sequence[Spec]) -> int:
    return sum(spec.distinct_bytes for spec in specs)
