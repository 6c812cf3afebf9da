"""`gpubench.fuse`: a user's function as a call of its generated kernel."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import itertools
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_leaves

from gpubench._engine.abi import engine_table
from gpubench._engine.tensors import Spec
from gpubench._formulas import RowKernel, Untraceable, activation_source
from gpubench._formulas.trace import Symbol
from gpubench._torch_ops import call_operator, register_operators
from gpubench._torch_ops.captured import Captured

_Function = Callable[..., Any]

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_SCALARS = (bool, int, float, str, type(None), torch.dtype, enum.Enum)
_HALVES = ("up", "weight", "up_weight")  # the operators' arguments that give the gate's width
_MOST_TRACES = 1024  # that one function keeps

# A compiled graph holds only plain values, so it names a function by its key.
_fusions: weakref.WeakValueDictionary[str, _Fusion] = weakref.WeakValueDictionary()
_keys = map(str, itertools.count())
_calls_in_graphs: dict[str, _Call] = {}


def _constant(value: Any) -> Any:
    """An argument that becomes a part of the kernel. A symbolic one is pinned to its value."""
    if isinstance(value, torch.SymFloat | torch.SymInt):
        return float(value) if isinstance(value, torch.SymFloat) else int(value)
    if isinstance(value, tuple | list):
        return tuple(map(_constant, value))
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return value.item()
    if not isinstance(value, _SCALARS):
        raise TypeError(f"a fused function takes tensors and plain values, but got a {type(value).__name__}")
    return value


def _weights_of(module: torch.nn.Module) -> tuple[Any, ...]:
    """The names, and then the tensors, of those that cannot be constants of a kernel."""
    named = [*module.named_parameters(), *module.named_buffers()]
    named = [(name, tensor) for name, tensor in named if tensor.requires_grad or tensor.numel() != 1]
    return tuple(name for name, _ in named), *(tensor for _, tensor in named)


def _with_weights(function: Any, names: Sequence[str], /, *args: Any, **kwargs: Any) -> Any:
    """As torch.func.functional_call, which cannot call a `forward` that the fused one has replaced."""
    weights = dict(zip(names, args, strict=False))
    with _reparametrize_module(getattr(function, "__self__", function), weights, tie_weights=True):
        return function(*args[len(names) :], **kwargs)


class _Call:
    """The function with all but its tensors bound. `values` has `...` in the place of each tensor."""

    def __init__(self, captured: Captured, values: tuple[Any, ...], names: tuple[str, ...]) -> None:
        self._function, self._values, self._names = captured.function, values, names
        self._number, self._captured = next(_keys), captured
        self._traced = functools.partial(captured.trace, self)
        self.functor = functools.lru_cache(_MOST_TRACES)(self._functor)
        self._row_kernels = functools.lru_cache(_MOST_TRACES)(
            lambda *specs: RowKernel(self._traced, [Spec("", *spec) for spec in specs], contiguous=True)
        )

    def __call__(self, *tensors: Tensor) -> Any:
        rest = iter(tensors)
        values = [next(rest) if value is ... else value for value in self._values]
        split = len(values) - len(self._names)
        return self._function(*values[:split], **dict(zip(self._names, values[split:], strict=True)))

    def _functor(
        self, dtype: torch.dtype, keeps_dtype: bool, shape: tuple[int, ...] = (2, 3)
    ) -> str | Untraceable:
        """The source for the activations' kernels, or why they cannot serve."""
        count = self._values.count(...)
        if count not in (1, 2) or dtype not in _DTYPES:
            return Untraceable("an activation takes one or two tensors, of one dtype: bf16, fp16 or fp32")

        def checked(*operands: Tensor) -> Any:
            versions = [operand._version for operand in operands]
            result = self._traced(*operands)
            if versions != [operand._version for operand in operands]:
                raise Untraceable("an activation must not change its arguments")
            if keeps_dtype and getattr(result, "dtype", dtype) != dtype:
                raise Untraceable("an activation must return the dtype of its arguments")
            return result

        try:
            return activation_source(checked, count == 2, {}, dtype, shape)
        except Untraceable as error:
            return error

    def row_kernel(self, tensors: Sequence[Tensor]) -> RowKernel:
        return self._row_kernels(*((tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors))

    def by_rows(self, tensors: Sequence[Tensor]) -> Any:
        is_traced = any(
            type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta for tensor in tensors
        )
        kernel = self._row_kernels(*map(_example_of, tensors)) if is_traced else self.row_kernel(tensors)
        run = self._in_graph if is_traced else self.launch
        if not _needs_gradient(tensors):
            return kernel.result([*tensors, *run(kernel, tensors)])
        # Autograd must see each change, and the kernel was traced for tensors that need no gradient.
        if kernel.changed or self._captured.asks_for_gradients:
            return self(*tensors)
        return kernel.result([*tensors, *_Rows.apply(self, functools.partial(run, kernel), *tensors)])  # type: ignore[no-untyped-call]

    def launch(
        self, kernel: RowKernel, tensors: Sequence[Tensor], outputs: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        outputs = outputs or kernel.empty_outputs(tensors[0].device)
        storages = [tensor.untyped_storage().data_ptr() for tensor in tensors] if kernel.changed else []
        if any(storages.count(storages[at]) > 1 for at in kernel.changed):
            # The kernel was traced for arguments that do not overlap.
            for output, result in zip(outputs, self._new_results(kernel, tensors), strict=True):
                output.copy_(result)
            return outputs
        torch.autograd.graph.increment_version([tensors[at] for at in kernel.changed])
        kernel.launch([*tensors, *outputs])
        return outputs

    def _new_results(self, kernel: RowKernel, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The kernel's outputs, from PyTorch."""
        places = tree_leaves(kernel.result(range(len(tensors) + len(kernel.outputs))))  # type: ignore[arg-type]
        results = zip(places, tree_leaves(self(*tensors)), strict=True)
        return [result for place, result in results if place is not None and place >= len(tensors)]

    def _in_graph(self, kernel: RowKernel, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """PyTorch's operators give the symbolic shapes. Nothing reads their values, so they are dropped."""
        shown = self._new_results(kernel, [tensor.detach().clone() for tensor in tensors])
        outputs = [tensors[0].new_empty(item.shape, dtype=item.dtype) for item in shown]
        # With a digest in its key, a saved graph cannot call another process's function of the same number.
        source = kernel.functor.source([1] * (len(tensors) + len(outputs))) if kernel.functor else ""
        _calls_in_graphs[key := f"{self._number}:{zlib.crc32(source.encode()):x}"] = self
        read = [tensor for at, tensor in enumerate(tensors) if at not in kernel.changed]
        _row_operator()(read, [*(tensors[at] for at in kernel.changed), *outputs], kernel.changed, key)
        return outputs


def _example_of(tensor: Tensor) -> tuple[Any, ...]:
    """Symbolic sizes are replaced by their present values, without being pinned to them."""
    sizes = [
        [x.node.hint if isinstance(x, torch.SymInt) else x for x in side]
        for side in (tensor.shape, tensor.stride())
    ]
    return tensor.dtype, *map(tuple, sizes)


def _needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


@functools.cache
def _row_operator() -> Any:
    """`written` has the inputs at the places `changed`, and then the outputs."""

    def launch(read: list[Tensor], written: list[Tensor], changed: list[int], call: str) -> None:
        if call not in _calls_in_graphs:
            raise RuntimeError("a graph with a fused function of whole rows runs only where it was traced")
        tensors, bound = list(read), _calls_in_graphs[call]
        for at, tensor in zip(changed, written, strict=False):
            tensors.insert(at, tensor)
        bound.launch(bound.row_kernel(tensors), tensors, written[len(changed) :])

    schema = "(Tensor[] read, Tensor(a!)[] written, int[] changed, str call) -> ()"
    return torch.library.custom_op("gpubench::row_formula", launch, mutates_args=["written"], schema=schema)


class _Rows(torch.autograd.Function):
    """Its backward runs PyTorch's own operators."""

    @staticmethod
    def forward(ctx: Any, call: _Call, run: _Function, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        return tuple(run(tensors))

    @staticmethod
    def backward(ctx: Any, *dys: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_gradients(ctx.call, ctx.saved_tensors, dys)


class _Activation(torch.autograd.Function):
    """Its backward is a generated kernel, or PyTorch's own operators if that is differentiated again."""

    @staticmethod
    def forward(ctx: Any, call: _Call, functor: str, *tensors: Tensor) -> Any:
        ctx.call, ctx.functor = call, functor
        ctx.save_for_backward(*tensors)
        return call_operator(_operator(tensors, ""), *tensors, functor=functor)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, None, *_gradients(ctx.call, tensors, [dy])
        return None, None, *_operator(tensors, "_backward")(dy, *tensors, functor=ctx.functor)


def _operator(tensors: Sequence[Tensor], ending: str) -> Any:
    return getattr(torch.ops.gpubench, ("unary_formula", "gated_formula")[len(tensors) - 1] + ending).default


def _gradients(function: _Function, tensors: Sequence[Tensor], dys: Sequence[Tensor]) -> list[Tensor | None]:
    """Runs the function again under autograd."""
    is_nested = torch.is_grad_enabled()
    with torch.enable_grad():
        # One tensor may be given twice, and each place gets its own gradient.
        inputs = [tensor.view_as(tensor) for tensor in tensors]
        results = [result for result in tree_leaves(function(*inputs)) if result is not None]
        pairs = [(result, dy) for result, dy in zip(results, dys, strict=True) if result.requires_grad]
        if not pairs:
            return [None] * len(inputs)
        results, dys = map(list, zip(*pairs, strict=True))
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        found = iter(torch.autograd.grad(results, wanted, dys, create_graph=is_nested, allow_unused=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _Fusion:
    def __init__(self, function: _Function, format: str, linear: bool) -> None:
        self._function, self._format, self._linear = function, format, linear
        self._calls = functools.lru_cache(_MOST_TRACES)(
            lambda captured, values, names, _types: _Call(captured, values, names)
        )
        owner = (
            getattr(function, "__self__", None)
            if getattr(function, "__name__", "") == "forward"
            else function
        )
        has_weights = isinstance(owner, torch.nn.Module) and format == "none" and _weights_of(owner)[0]
        self.module: Any = owner if has_weights else None  # Its weights come before each call's arguments.
        if has_weights:
            self._function = functools.partial(_with_weights, function)
        self.captured = Captured(self._function)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Call:
        values = tuple(
            ... if isinstance(x, Tensor) or x is ... else _constant(x) for x in (*args, *kwargs.values())
        )
        if not self.captured.is_unchanged():
            self._calls.cache_clear()
            self.captured = Captured(self._function)
        return self._calls(self.captured, values, tuple(kwargs), tuple(map(type, values)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._format != "none" or self._linear:
            return self._as_operator(*args, **kwargs)
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        dtypes = {tensor.dtype for tensor in tensors}
        # No kernel has fp64, several devices, forward mode or vmap, so those are left to PyTorch.
        is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
        is_transformed |= any(type(tensor) is Symbol for tensor in tensors)  # inside another fused function
        if is_transformed or len({tensor.device for tensor in tensors}) != 1 or torch.float64 in dtypes:
            return self._function(*args, **kwargs)
        call = self._bind(args, kwargs)
        functor = call.functor(tensors[0].dtype if len(dtypes) == 1 else None, True)
        # Only a row kernel is traced at its arguments' own sizes.
        if isinstance(functor, Untraceable) or self.captured.reads_sizes:
            return call.by_rows(tensors)
        if tensors[0].shape != tensors[-1].shape:
            # The activations' kernels need a copy of a tensor that broadcasts, but they have a backward.
            with contextlib.suppress(Untraceable):
                if not _needs_gradient(tensors):
                    return call.by_rows(tensors)
            tensors = list(torch.broadcast_tensors(*tensors))
        if _needs_gradient(tensors):
            return _Activation.apply(call, functor, *tensors)  # type: ignore[no-untyped-call]
        return call_operator(_operator(tensors, ""), *tensors, functor=functor)

    @functools.cached_property
    def _declared(self) -> dict[str, inspect.Parameter]:
        try:
            return dict(inspect.signature(getattr(self._function, "forward", self._function)).parameters)
        except ValueError:  # torch.tanh and its like declare none.
            return {}

    def _as_operator(self, x: Tensor, *others: Tensor | None, **options: Any) -> Any:
        declared = self._declared
        own = {
            name: options.pop(name)
            for name in declared
            if name in options and not isinstance(options[name], Tensor | None)
        }
        count = sum(item.default is item.empty and name not in own for name, item in declared.items()) or 1
        dtype = x.dtype if x.dtype in _DTYPES else torch.float32  # The operator names a wrong one.
        call = self._bind([...] * count, own)
        functor = call.functor(dtype, False)
        if self.captured.reads_sizes and x.ndim:  # The formula must be the same at this call's sizes.
            halves = [item for item in (*others, *map(options.get, _HALVES)) if item is not None]
            first, *rest = halves if self._linear else (x, *halves)
            is_packed = count == 2 and not (rest and rest[0].shape == first.shape)
            width = first.shape[0 if self._linear else -1] // (1 + is_packed)
            functor = call.functor(dtype, False, tuple(map(int, (*x.shape[:-1], width))))
        if isinstance(functor, Untraceable):
            raise functor.with_traceback(None)
        name = "linear_" * self._linear + f"gated_formula_{self._format}".removesuffix("_none")
        operator = getattr(torch.ops.gpubench, name)
        if self._linear and count != 2:
            raise TypeError("with linear=True, the function must take the gate and `up`")
        # A unary functor ignores `up`.
        return call_operator(operator, *[x] * (3 - count), *others, functor=functor, **options)


def _run(key: str, /, *args: Any, **kwargs: Any) -> Any:
    return _fusions[key](*args, **kwargs)


def _keep_run_in_graphs(key: str) -> None:
    """Dynamo then leaves `_run` to the compiler's later stages, which run it on fake tensors.

    So Dynamo does not see what the function captures, and is given a guard for that.
    """
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    def add_guard(builder: Any, _guard: Any) -> None:
        reason, names = "what a fused function reads has changed", {"captured": _fusions[key].captured}
        builder.add_python_lambda_leaf_guard_to_root(["captured.is_unchanged()"], [reason], names)

    torch.compiler.allow_in_graph(_run)
    install_guard(GlobalStateSource().make_guard(add_guard))


# Dynamo calls such a function while it traces. Its own decorator would take seconds to import.
_keep_run_in_graphs._dynamo_marked_constant = True  # type: ignore[attr-defined]


def fuse(function: _Function, format: str, linear: bool) -> _Function:
    if not callable(function):
        raise TypeError(f"fuse takes a function, but got a {type(function).__name__}")
    if format != "none" and format not in engine_table("formats"):
        raise ValueError(f"format is {format!r}; expected none, {', '.join(engine_table('formats'))}")
    if linear and format not in ("none", "fp8"):
        raise ValueError(f"format is {format!r}; with linear=True it must be none or fp8")
    register_operators(of_formulas=True)
    function, key = getattr(function, "eager", function), next(_keys)
    _fusions[key] = fusion = _Fusion(function, format, linear)

    def fused(*args: Any, **kwargs: Any) -> Any:
        if fusion.module is not None:
            args = (*_weights_of(fusion.module), *args)
        if not torch.compiler.is_dynamo_compiling():
            return fusion(*args, **kwargs)
        _keep_run_in_graphs(key)
        return _run(key, *args, **kwargs)

    if format == "none" and not linear:
        functools.update_wrapper(fused, getattr(function, "forward", function), updated=())
    vars(fused)["eager"] = function
    return fused
