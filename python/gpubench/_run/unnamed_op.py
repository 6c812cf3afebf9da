"""The op that `compare` makes of some tensors, a few functions and perhaps a reference."""

from __future__ import annotations

import contextlib
import functools
import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from gpubench._engine.errors import WrongResultError
from gpubench._engine.problem import Function, Solution, Tensors
from gpubench._engine.tensors import Spec, copy_of, same_bits
from gpubench._providers.isolation import Turns
from gpubench._run.sweep import callable_source
from gpubench._user_op.definition import Definition, positional_names
from gpubench._user_op.draws import seeded
from gpubench._user_op.instance import FLOPS_OVER_FORWARD, Binding, Instance, Outline, Point
from gpubench._user_op.op import UserOp, UserProblem
from gpubench._user_op.signature import Signature, unique


def _entries(result: object, path: str = "") -> dict[str, Tensor]:
    """The tensors and numbers in a result, by where they are in it."""
    if isinstance(result, Mapping):
        items = [(f"{path}[{key!r}]", result[key]) for key in sorted(result, key=repr)]
    elif isinstance(result, tuple | list):
        items = [(f"{path}[{index}]" if index else path, item) for index, item in enumerate(result)]
    elif isinstance(result, numbers.Number) or hasattr(result, "__array__"):
        return {path: result if isinstance(result, Tensor) else torch.as_tensor(result)}
    else:
        return {}
    return {place: tensor for key, item in items for place, tensor in _entries(item, key).items()}


def _meta_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad)


def _version(item: object) -> int:
    return item._version if isinstance(item, Tensor) and not item.is_inference() else 0


def _needing_gradients(inputs: Sequence[Any]) -> list[Any]:
    """The inputs that require a gradient keep that need. If none does, every floating-point one gets it."""
    floats = [x for x in inputs if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())]
    if not floats:
        raise ValueError(
            "a backward pass needs the floating-point tensors that it differentiates as `inputs`"
        )
    wanted = {id(x) for x in [x for x in floats if x.requires_grad] or floats}
    return [x.detach().requires_grad_() if id(x) in wanted else x for x in inputs]


def _input_names(functions: Sequence[Function | None], count: int) -> list[str]:
    """For each position, the first name that one of the functions has for it."""
    each = [positional_names(function) for function in functions if callable(function)]
    return unique([next((names[i] for names in each if i < len(names)), f"input{i}") for i in range(count)])


@dataclass
class _FirstCall:
    """What one call shows of a function."""

    results: dict[str, Tensor]  # They are on the meta device.
    on_gpu: torch.device | None
    on_cpu: bool  # It returned an array on the CPU. A mere number may be a status, and does not count.
    changed: set[int]  # the positions of the inputs that it wrote

    @staticmethod
    def of(function: Function, inputs: Sequence[Any]) -> _FirstCall:
        copies = [copy_of(x).requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs]
        versions = [_version(copy) for copy in copies]
        result = function(*copies)
        results = _entries(result)
        tensors = [(i, x) for i, x in enumerate(inputs) if isinstance(x, Tensor)]
        return _FirstCall(
            {place: _meta_like(tensor) for place, tensor in results.items()},
            next((tensor.device for tensor in results.values() if tensor.is_cuda), None),
            bool(results) and not (isinstance(result, numbers.Number) and torch.cuda.is_initialized()),
            {i for i, x in tensors if _version(copies[i]) > versions[i] or not same_bits(x, copies[i])},
        )


class _UnjudgedInstance(Binding):
    """Stands for an Instance where there is no reference, and so no output for the engine to hold."""

    values: list[Tensor]

    def choose(self, input_set: str) -> bool:
        return input_set == "given"


class _UnnamedProblem(UserProblem):
    poisons_results = False  # A function may return a tensor that its caller goes on using.

    def __init__(self, request: dict[str, Any], binding: Binding, op: UnnamedOp) -> None:
        super().__init__(request, binding)
        self._expected = op.expected
        self.is_judged = op.expected is not None

    def outputs_in(self, result: object, inputs: Tensors) -> list[Tensor]:
        if self._expected is None:
            return []
        if self.mode != "fwd":
            return [t.to(spec.dtype) for t, spec in zip(self.tensors_in(result), self.outputs, strict=True)]
        found = _entries(result)
        shapes, wanted = (
            {f"result{place}": tuple(t.shape) for place, t in side.items()}
            for side in (found, self._expected)
        )
        if shapes != wanted and (self._expected or not any(spec.in_place for spec in self.inputs)):
            raise WrongResultError(f"it returned {shapes or repr(result)[:80]}, and the reference {wanted}")
        for place, like in self._expected.items():
            got = found[place]
            if (got.is_floating_point(), got.is_complex()) != (like.is_floating_point(), like.is_complex()):
                raise WrongResultError(f"result{place} is {got.dtype}, and the reference's {like.dtype}")
        return [found[place].to(self.device, like.dtype) for place, like in self._expected.items()]


class _UncheckedTurns(Turns):
    """One function that is only timed has nobody to tamper with. What it changes is still put back."""

    def end(self) -> None:
        with contextlib.suppress(WrongResultError):
            super().end()


class UnnamedOp(UserOp):
    def __init__(
        self,
        functions: Sequence[Function],
        inputs: Sequence[Any],
        reference: Function | None,
        total_bytes: int | None,
        flops: int,
        mode: str,
        *,
        seeks_only_verdict: bool,
    ) -> None:
        self._is_backward, self._seeks_only_verdict = mode != "fwd", seeks_only_verdict
        inputs = _needing_gradients(inputs) if self._is_backward else inputs
        is_enabled = self._is_backward or torch.is_grad_enabled()
        with_gradients = functools.partial(torch.set_grad_enabled, is_enabled)
        first_calls = []
        self.turns = Turns() if len(functions) > 1 or reference is not None else _UncheckedTurns()
        for index, function in enumerate(functions):
            # The run calls it again, and its row then has the error.
            with contextlib.suppress(Exception), self.turns.of(callable_source(index)), with_gradients():
                first_calls.append(_FirstCall.of(function, inputs))
        tensors = [item for item in inputs if isinstance(item, Tensor)]
        gpus = [tensor.device for tensor in tensors if tensor.is_cuda]
        gpus += [first.on_gpu for first in first_calls if first.on_gpu]
        assumes_gpu = (
            not tensors and not any(first.on_cpu for first in first_calls) and torch.cuda.is_available()
        )
        if assumes_gpu and not gpus:
            gpus.append(torch.device("cuda", torch.cuda.current_device()))
        self.device = gpus[0] if gpus else torch.device("cpu")
        self._inputs = list(inputs)
        self._rotated = [
            i for i, item in enumerate(inputs) if isinstance(item, Tensor) and item.device == self.device
        ]
        self._first_calls, self._reference, self._total_bytes, self._flops = (
            first_calls,
            reference,
            total_bytes,
            flops,
        )
        self.expected: dict[str, Tensor] | None = None
        self._in_place = {position for first in first_calls for position in first.changed}
        if reference is not None:
            self._expect(_FirstCall.of(reference, inputs))
        counts = [
            None if count is None else lambda *_, count=count: count for count in (total_bytes, flops or None)
        ]
        # Messages call the inputs by the names of the definition's parameters.
        named: Any = functools.partial(self._run_reference)
        names = _input_names([reference, *functions], len(inputs))
        parameters = [inspect.Parameter(names[i], inspect.Parameter.POSITIONAL_ONLY) for i in self._rotated]
        named.__signature__ = inspect.Signature(parameters)
        super().__init__(Definition.of("custom", self._tensors, named, None, *counts))

    def _expect(self, reference: _FirstCall) -> None:
        """A wider reference is rounded to the narrowest type that a function gives."""
        self._in_place = reference.changed.intersection(*(first.changed for first in self._first_calls))
        self.expected = {}
        for place, like in reference.results.items():
            given = [first.results[place].dtype for first in self._first_calls if place in first.results]
            floats = [dtype for dtype in given if dtype.is_floating_point and like.is_floating_point()]
            self.expected[place] = like.to(min(floats, key=lambda dtype: dtype.itemsize, default=like.dtype))
            # A test must not be graded more loosely because its function lost precision.
            sizes = [x.itemsize for x in self._tensors() if x.is_floating_point()]
            if self._seeks_only_verdict and self.expected[place].itemsize < min([like.itemsize, *sizes]):
                raise AssertionError(
                    f"result{place} is {self.expected[place].dtype}, which is narrower than the inputs and "
                    f"than the reference's {like.dtype}; if that is meant, cast in the reference too"
                )
        if not self.expected and not self._in_place:
            raise ValueError("the reference returns no tensor or number, so there is nothing to check")

    def _tensors(self) -> list[Tensor]:
        return [self._inputs[position] for position in self._rotated]

    def _arguments(self, tensors: Tensors) -> list[Any]:
        arguments = list(self._inputs)
        for position, tensor in zip(self._rotated, tensors, strict=True):
            needs_gradient = self._inputs[position].requires_grad
            if self._is_backward:  # The caller differentiates with respect to `tensors`.
                arguments[position] = tensor if needs_gradient else tensor.detach()
            else:
                arguments[position] = tensor.detach().requires_grad_() if needs_gradient else tensor
        return arguments

    def _run_reference(self, *tensors: Tensor) -> list[Tensor]:
        own = [t if i in self._in_place else t.clone() for i, t in zip(self._rotated, tensors, strict=True)]
        with torch.enable_grad():
            results = _entries(cast(Function, self._reference)(*self._arguments(own)))
        expected = (self.expected or {}).items()
        tensors = tuple(results[place].to(self.device, like.dtype, copy=True) for place, like in expected)
        return [tensor if self._is_backward else tensor.detach() for tensor in tensors]

    def solution(self, function: Function) -> Solution:
        def call(inputs: Tensors, _outputs: Tensors) -> Any:
            result = function(*self._arguments(inputs))
            return list(_entries(result).values()) if self._is_backward else result

        return Solution(call, forward_only=True)

    def instance(self, point: Point) -> Instance:
        if self.expected is not None:
            judged = super().instance(point)
            if self._seeks_only_verdict:
                judged.seek_only_verdicts()
            return judged
        instance = _UnjudgedInstance(self.definition, point)
        instance.values = list(instance.calls.tensors)
        specs = [
            replace(Spec.of(f"inputs[{position}]", value), in_place=position in self._in_place)
            for position, value in zip(self._rotated, instance.values, strict=True)
        ]
        # A function that autograd cannot differentiate must not decide the others' dy.
        each = [list(first.results.values()) for first in reversed(self._first_calls)]
        results = max(each, key=lambda tensors: any(t.requires_grad for t in tensors), default=[])
        in_place_bytes = sum(spec.distinct_bytes for spec in specs if spec.in_place)
        written = sum(t.nbytes for t in results) or in_place_bytes
        signature = Signature([Spec.contiguous("out", result) for result in results], [], {}, len(results))
        forward_bytes = max(sum(spec.distinct_bytes for spec in specs), 1) + written
        if self._is_backward:
            signature.differentiable = [i for i, result in enumerate(results) if result.requires_grad]
            signature.leaves = [i for i, tensor in enumerate(self._tensors()) if tensor.requires_grad]
            with seeded(point.seed, self.device):
                dys = [torch.randn_like(results[i], device=self.device) for i in signature.differentiable]
            # With no result to differentiate, one dy still lets each row say what is wrong with its function.
            dys = dys or [torch.ones((), device=self.device)]
            instance.values += dys
            specs += [Spec.of(f"dy{index}", dy) for index, dy in enumerate(dys)]
            gradients = sum(instance.values[i].nbytes for i in signature.leaves)
            written = gradients + (written if point.mode == "fwd_bwd" else 0)
        read = max(sum(spec.distinct_bytes for spec in specs), 1)
        # As for a user's op, `bytes` and `flops` describe the forward pass.
        total = (self._total_bytes or forward_bytes) * (read + written) // forward_bytes
        flops = self._flops * FLOPS_OVER_FORWARD[point.mode]
        read = total * read // (read + written)
        instance.outline = Outline(signature, specs, [], read, total - read, flops)
        return cast(Instance, instance)

    def problem(self, request: dict[str, Any], binding: Binding) -> UserProblem:
        return _UnnamedProblem(request, binding, self)
