"""A file that defines `activation`: a member of the activations' family. See src/ops/user/formula.cpp."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.errors import OpError
from gpubench._engine.problem import Function, Problem
from gpubench._engine.tensors import Spec, engine_dtype, torch_dtype
from gpubench._formulas import RowKernel, Untraceable, activation_source
from gpubench._providers.families import builtin_problem
from gpubench._user_op.calls import python_params
from gpubench._user_op.definition import Definition, Parameter, declared_parameters
from gpubench._user_op.digest import digest_of_callables, digest_of_file
from gpubench._user_op.errors import Location, blaming
from gpubench._user_op.instance import Binding, Instance, Outline, Point
from gpubench._user_op.intervals import Bounded
from gpubench._user_op.loading import load_module
from gpubench._user_op.op import UserOp
from gpubench._user_op.signature import Signature, returned_tensors

_OWN_PREFIX = "activation."  # of the function's parameters, beside those of the family
_OTHERWISE = "any other op needs `inputs` and `reference`"
_CUBE_OVERFLOWS = 2.0**42  # in fp32


def _bound(function: Function, params: dict[str, Any]) -> Function:
    """The family's output has the dtype of its inputs."""

    def formula(*operands: Tensor) -> Tensor:
        result: Tensor = function(*operands, **params)
        return result.to(operands[0].dtype)

    return formula


class _Truths(Instance):
    """Computes the truths of a piece of elements: TruthSource in src/ops/activation/family.h."""

    def __init__(self, definition: Definition, point: Point, *, is_quantised: bool) -> None:
        Binding.__init__(self, definition, point)
        self._point, self._is_quantised = point, is_quantised
        self._formula = _bound(definition.reference, self.params)
        with self.calls.guarding("`activation`", definition.reference):
            self._require_elementwise()
        # On the CPU, the steps of a piece stay in the cache.
        piece, parts = 1 << (22 if point.device.type == "cuda" else 16), 1 if point.mode == "fwd" else 3
        operands = Spec("operands", torch.float32, (piece, 3), (3, 1))
        truths = Spec("truths", torch.int64, (piece, parts, 2), (2 * parts, 2, 1), partly_specified=True)
        self.outline = Outline(Signature([], [], {}, 0), [], [operands, truths], 0, 0, 0)

    @property
    def values(self) -> list[Tensor]:
        return []

    def choose(self, input_set: str) -> bool:
        return True  # The engine makes the inputs.

    def keep_truths(self, room: int) -> int | None:
        return 0  # The engine keeps them.

    def _require_elementwise(self) -> None:
        sample, function = self.calls.tensors, self.definition.reference
        location = self.definition.location(function)
        copies = [tensor.clone() for tensor in sample]
        result = function(*copies, **self.params)
        if not isinstance(result, Tensor) or result.shape != sample[0].shape:
            raise location.error(f"`activation` must return one tensor of its arguments' shape; {_OTHERWISE}")
        if not all(map(torch.equal, copies, sample)):
            raise location.error(f"`activation` must not change its arguments; {_OTHERWISE}")
        some = torch.randperm(result.numel(), device=result.device)[:90].view(6, 15)
        try:
            again = function(*(tensor.take(some) for tensor in sample), **self.params)
            torch.testing.assert_close(again, result.take(some), rtol=0.05, atol=0.01, equal_nan=True)
        except (AssertionError, RuntimeError):
            cause = "must compute each element from that element of its arguments alone"
            raise location.error(f"`activation` {cause}; {_OTHERWISE}") from None

    def observe(self, got: Sequence[Tensor], launch: int) -> None:
        """`launch` is the count of elements."""
        operands, truths = (tensor[:launch] for tensor in got)
        values, errors = truths.view(torch.float64)[..., 0], truths.view(torch.float32)[..., 2:]
        is_extreme = ~(operands.abs().amax(dim=1) < _CUBE_OVERFLOWS)
        is_finite, is_infinite = operands[:, :2].isfinite().all(dim=1), operands[:, :2].isinf().any(dim=1)
        errors.zero_()
        with self.calls.guarding("`activation`", self.definition.reference):
            for tier, dtype in enumerate((torch.float32, self._point.dtype)):
                for part, result in enumerate(
                    self._results(operands, dtype) if tier or self._is_quantised else ()
                ):
                    truth, error = result.truth, result.error()
                    # Which products overflow or meet a zero depends on their order. But a NaN must stay one.
                    error.masked_fill_(is_extreme if part else ~is_finite, math.inf)
                    if part == 0 and not result.compares:
                        error.masked_fill_(truth.isnan() & result.own.isnan() & ~is_infinite, 0)
                    values[:, part], errors[:, part, tier] = truth, error

    def _results(self, operands: Tensor, dtype: torch.dtype) -> list[Bounded]:
        is_backward = self._point.mode != "fwd"
        inputs = [
            Bounded.of(operands[:, i], dtype).requires_grad_(is_backward)
            for i in range(len(self.calls.tensors))
        ]
        with torch.enable_grad():
            results = [self._formula(*inputs)]
        if is_backward:
            if not results[0].requires_grad:
                raise NotImplementedError("`activation` has no gradient")
            results += torch.autograd.grad(
                results, inputs, Bounded.of(operands[:, 2], dtype), materialize_grads=True
            )
        return [item if isinstance(item, Bounded) else Bounded.of(item, dtype) for item in results]


class FormulaOp(UserOp):
    def __init__(self, function: Function, name: str, path: str, digest: str, doc: str | None) -> None:
        function = getattr(function, "eager", function)  # of gpubench.fuse
        declared = [
            item
            for item in declared_parameters(function)
            if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
        ]
        scalars = [
            item
            for item in declared
            if item.default is not item.empty
            or item.kind is item.KEYWORD_ONLY
            or Parameter.of(item).kind != "any"
        ]
        self._count = len(declared) - len(scalars) if declared else 1  # torch.tanh and its like declare none
        if self._count not in (1, 2):
            raise Location.of(function, path).error(
                f"`activation` takes {self._count} tensors; it must take x, or the gate and `up`, and then "
                f"scalars that have a default or a type; {_OTHERWISE}"
            )
        doc = doc or (function.__doc__ if inspect.isfunction(function) else None) or "your activation"
        summary, parameters = doc.strip().partition("\n")[0], list(map(Parameter.of, scalars))
        axes = frozenset(("rows", "d", "dtype"))
        super().__init__(
            Definition(
                name, path, digest, summary, axes, parameters, self._sample, function, None, None, None
            )
        )

    @staticmethod
    def load(path: str, name: str) -> FormulaOp | None:
        """None for a file that is an op of another kind."""
        module = load_module(path)
        names = vars(module)
        if not callable(names.get("activation")) or "reference" in names or callable(names.get("inputs")):
            return None
        with blaming(Location(path), "reading the file"):
            digest = digest_of_file(path, ["activation"])
        return FormulaOp(names["activation"], name or Path(path).stem, path, digest, module.__doc__)

    @staticmethod
    def of(function: Function) -> FormulaOp:
        name = getattr(function, "__name__", "")
        name, path = (
            name.lower() if name.isidentifier() else "custom",
            Location.of(function, "<activation>").path,
        )
        return FormulaOp(function, name, path, digest_of_callables([function]), None)

    def _sample(self, dtype: torch.dtype) -> list[Tensor]:
        return [3 * torch.randn(4, 64, dtype=dtype) for _ in range(self._count)]

    def functor(self, dtypes: list[str], params: dict[str, str]) -> str:
        """The source of the functor for one dtype. For several, it defines FunctorFor<Number>."""
        function, values = self.definition.reference, python_params(self.definition, params)
        try:
            sources = [activation_source(function, self._count == 2, values, torch_dtype(x)) for x in dtypes]
        except Untraceable as error:
            raise OpError(str(error)) from None
        if len(sources) == 1:
            return sources[0]
        text, chosen = sources[0], "Functor"
        for name, source in zip(map(str.title, dtypes), sources, strict=True):
            if source != sources[0]:  # A threshold, for example, is rounded to the dtype.
                text += source.replace("struct Functor", f"struct Functor{name}")
                chosen = f"std::conditional_t<std::is_same_v<Number, {name}>, Functor{name}, {chosen}>"
        return f"{text}\ntemplate <class Number>\nusing FunctorFor = {chosen};\n"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"operands": self._count}

    def instance(self, point: Point) -> Instance:
        return _Truths(
            self.definition, _with_own_params(point), is_quantised=point.params["format"] != "none"
        )

    def binding(self, point: Point) -> Binding:
        return super().binding(_with_own_params(point))

    def problem(self, request: dict[str, Any], binding: Binding) -> Problem:
        problem = builtin_problem(request)
        problem.op = self.definition.name + problem.op.partition("_and_mul")[2]
        problem.formula = _bound(self.definition.reference, binding.params)
        problem.keywords |= binding.params
        return problem


def _with_own_params(point: Point) -> Point:
    params = point.params.items()
    return replace(
        point,
        params={
            name.removeprefix(_OWN_PREFIX): value for name, value in params if name.startswith(_OWN_PREFIX)
        },
    )


def describe_row_kernel(op: UserOp, case: dict[str, Any]) -> dict[str, Any]:
    """What `new --fused` prints for any other op. Tracing two row counts shows which sizes follow `rows`."""
    sizes = {"rows": 1, "d": 1} | dict(zip(op.describe()["dimensions"], case["shape"], strict=True))

    def trace(rows: int) -> tuple[str, int, list[Spec]]:
        point = Point(
            rows,
            sizes["d"],
            torch_dtype(case["dtype"]),
            case["params"],
            "fwd",
            torch.device("cpu"),
            0,
            1 << 36,
        )
        calls = op.binding(point).calls
        inputs = list(map(Spec.of, calls.tensor_names, calls.tensors))
        try:
            kernel = RowKernel(
                lambda *tensors: returned_tensors(calls.reference(tensors)), inputs, contiguous=True
            )
        except Untraceable as error:
            raise OpError(str(error)) from None
        if kernel.functor is None:
            raise OpError("the reference writes no element, so it has no kernel")
        return kernel.functor.source(), kernel.functor.segments, [*inputs, *kernel.outputs]

    rows = sizes["rows"]
    (functor, segments, specs), following = trace(rows), trace(rows + 1)
    _, more_segments, larger = following if following[0] == functor else (functor, segments, specs)

    def of_rows(size: int, next_size: int) -> str:
        step = next_size - size
        terms = (f"{step} * rows".removeprefix("1 * ") if step else "", str(size - step * rows or ""))
        return " + ".join(filter(None, terms)) or "0"

    tensors = [
        {"name": spec.name, "dtype": engine_dtype(spec.dtype)}
        | {key: list(map(of_rows, getattr(spec, key), getattr(other, key))) for key in ("shape", "strides")}
        for spec, other in zip(specs, larger, strict=True)
    ]
    return {"functor": functor, "segments": of_rows(segments, more_segments), "tensors": tensors}
