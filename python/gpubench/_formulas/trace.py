"""Runs a function on tensors that have shapes but no values, and records what each would hold."""

from __future__ import annotations

import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gpubench._formulas.graph import Node, lift, node
from gpubench._formulas.layout import Layout
from gpubench._formulas.operators import FORMULAS, clamp, to_whole
from gpubench._formulas.refusals import AnyDevice, Origin, is_users, note_reading

_MOST_STEPS = 2000
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_RESHAPES = ("view", "_unsafe_view", "detach", "alias", "unsqueeze", "squeeze", "expand", "lift_fresh")
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_FILLS = {"zeros": 0, "ones": 1, "empty": 0, "empty_strided": 0, "full": None, "scalar_tensor": None}
# Of a tensor's plain attributes, a kernel knows only these. The pattern matches the methods that tell more.
_KNOWN = ("dtype", "shape", "ndim", "itemsize", "nbytes", "layout", "is_sparse", "is_nested", "is_quantized")
_ASKS = re.compile(
    r"_?is_(?!floating_point|complex|signed|same_size)|.*(stride$|storage|data_ptr|dim_order|get_device)"
)

# The dtypes that a kernel can read and write, with the C++ names of the floats.
FORMATS = {
    torch.bfloat16: "Bf16",
    torch.float16: "Fp16",
    torch.float32: "Fp32",
    torch.float8_e4m3fn: "E4m3",
    torch.float8_e5m2: "E5m2",
    torch.float8_e8m0fnu: "E8m0",
    **dict.fromkeys((torch.int8, torch.uint8, torch.bool), ""),
}


@dataclass(frozen=True, eq=False)
class Read:
    """A tensor as it was at one moment."""

    layout: Layout
    contents: Contents


@dataclass(frozen=True, eq=False)
class Step:
    formula: Callable[..., Node]
    args: Sequence[Any]  # Each Read among them has the result's shape.


@dataclass(frozen=True, eq=False)
class Reduction:
    kind: str
    terms: Read  # Each `size` consecutive ones give one result.
    size: int


@dataclass(frozen=True, eq=False)
class Write:
    """What a storage holds after an operator has written some or all of it."""

    layout: Layout
    value: Step | Reduction
    before: Contents | None
    origin: Origin


Contents: TypeAlias = Write | int  # or the position of the input whose storage it is, unchanged


@dataclass(eq=False)
class Storage:
    contents: Contents | None = None


class Symbol(Tensor):
    meta: Tensor  # Views are taken of this, so PyTorch works out their strides.
    place: Storage

    @staticmethod
    def __new__(cls: type[Symbol], meta: Tensor, place: Storage) -> Symbol:
        self = Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype
        )
        self.meta, self.place = meta, place
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise RuntimeError("this tensor was made while a formula was traced, and has no values")

    def __getattribute__(self, name: str) -> Any:
        """Notes the function's questions that a real tensor may answer otherwise, such as `requires_grad`."""
        if name in _KNOWN or name.startswith("__") or not is_users(caller := sys._getframe(1)):
            return super().__getattribute__(name)
        if name == "device":
            return AnyDevice("cpu")
        if name == "type":  # With no argument, it names the device too.
            return lambda *args, **kwargs: _hiding_device(Tensor.type(self, *args, **kwargs))
        # A real tensor may have attributes of its owner's. PyTorch's C++ looks for private ones.
        value = super().__getattribute__(name) if name[0] == "_" or hasattr(Tensor, name) else None
        # Only a row kernel's arguments have their real strides.
        is_known = name in ("stride", "is_contiguous") and isinstance(vars(self)["place"].contents, int)
        is_state = _ASKS.match(name) if callable(value) else not isinstance(value, Tensor)
        if is_state and not is_known and name not in vars(self):
            note_reading(f"Tensor.{name}", caller)
        return super().__getattribute__(name)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"

    def read(self, view: Callable[[Tensor], Tensor] = lambda meta: meta) -> Read:
        assert self.place.contents is not None
        return Read(Layout.of(view(self.meta)), self.place.contents)


def _hiding_device(result: Any) -> Any:
    return AnyDevice(result) if isinstance(result, str) else result


def symbol(shape: Sequence[int], dtype: torch.dtype, contents: Contents | None = None) -> Symbol:
    return Symbol(torch.empty(shape, dtype=dtype, device="meta"), Storage(contents))


def _broadcast(shapes: Iterable[Sequence[int]]) -> list[int]:
    """torch.broadcast_shapes would import SymPy, which takes half a second."""
    metas = [torch.empty(shape, device="meta") for shape in shapes]
    return list(torch.broadcast_tensors(*metas)[0].shape)


def _fills_by_mask(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> bool:
    is_mask = len(indices) == 1 and (indices[0].dtype, indices[0].shape) == (torch.bool, x.shape)
    return is_mask and values.numel() == 1 and not accumulate


def _with_rounded_threshold(operands: Sequence[Any], dtype: torch.dtype) -> tuple[Node, ...]:
    """PyTorch rounds both sides of a comparison. A kernel keeps a computed side in fp32, and then both."""
    nodes = tuple(map(lift, operands))
    if not any((x.args[0] if x.op == "abs" else x).op == "input" for x in nodes):
        return nodes
    return tuple(x if x.constant is None else lift(torch.tensor(x.constant).to(dtype).item()) for x in nodes)


class Tracer(TorchDispatchMode):
    """Records elementwise operators. `dtypes` are those of the function's inputs."""

    scope = "is not an elementwise operator that gpubench knows"

    def __init__(self, dtypes: Iterable[torch.dtype]) -> None:
        TorchDispatchMode.__init__(self)
        self._unrounded = {torch.float32, torch.bfloat16, torch.float16}.intersection(
            [*dtypes, torch.float32]
        )
        self._has_integers = not {torch.int8, torch.uint8}.isdisjoint(dtypes)
        self._steps = 0
        self.origin = Origin("")

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports torch._dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.origin = Origin.in_stack(str(func.overloadpacket), traceback.walk_stack(sys._getframe()))
        name, kwargs = func.overloadpacket.__name__, dict(kwargs or {})
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise self.origin.refusal(f"comes after {_MOST_STEPS} others, which are too many for one kernel")
        if func.namespace != "aten" or torch.Tag.nondeterministic_seeded in func.tags:
            raise self.origin.refusal(self.scope)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            # Where autograd is off, PyTorch does not take these apart itself.
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if name == "is_same_size":
            return args[0].shape == args[1].shape
        if func is torch.ops.aten.view.dtype:
            raise self.origin.refusal("reads the bits of one dtype as another")
        if (fill := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            return self._filled(func, args, kwargs, args[-1] if _FILLS[fill] is None else _FILLS[fill])
        flat = [
            part for item in (*args, *kwargs.values()) for part in (item if type(item) is list else [item])
        ]
        if not any(isinstance(item, Symbol) for item in flat) and not func._schema.is_mutable:
            return func(*args, **kwargs)  # arithmetic on constants
        target = kwargs.pop("out", args[0] if func._schema.is_mutable else None)
        if target is not None and not isinstance(target, Symbol):
            raise self.origin.refusal("changes a tensor that is not an argument")
        if name == "_local_scalar_dense":
            raise self.origin.refusal("hands a tensor's value to Python, as `if` and .item() do")
        return self.operator(func, name.removesuffix("_"), args, kwargs, target)

    def operator(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], target: Symbol | None) -> Any:
        if name in _RESHAPES and target is None:
            return self.view(func, args, kwargs)
        if name in ("_to_copy", "clone", "copy"):
            source = args[-2 if isinstance(args[-1], bool) else -1]
            target = (
                target if target is not None else symbol(source.shape, kwargs.get("dtype") or source.dtype)
            )
            return self.write(target, self._cast(source.dtype, target.dtype), [source])
        if name == "index_put" and _fills_by_mask(*args):  # y[x < 0] = 0
            name, args = "where", [args[1][0], args[2], args[0]]
        if name not in FORMULAS or not kwargs.keys() <= {"alpha", "value", "approximate", "rounding_mode"}:
            raise self.origin.refusal(self.scope)
        # One element of each shows the result's dtype, and raises what PyTorch would.
        small = [torch.ones([1][: t.ndim], dtype=t.dtype) if isinstance(t, Tensor) else t for t in args]
        sample = getattr(torch.ops.aten, name if hasattr(torch.ops.aten, name) else f"{name}_")(
            *small, **kwargs
        )
        dtype = (sample[0] if isinstance(sample, tuple) else sample).dtype
        if not dtype.is_floating_point and dtype != torch.bool and (self._has_integers or "bitwise" in name):
            raise self.origin.refusal("computes with integers")
        compared = torch.result_type(*small) if name in _COMPARISONS else torch.float32
        if name == "nan_to_num":
            defaults = (None, 0, torch.finfo(dtype).max, torch.finfo(dtype).min)
            args = [default if x is None else x for x, default in itertools.zip_longest(args, defaults)]

        def formula(*nodes: Any) -> Node:
            if compared in (torch.bfloat16, torch.float16):
                nodes = _with_rounded_threshold(nodes, compared)
            result: Node = FORMULAS[name](*nodes, **kwargs)
            return result if dtype != torch.bool or name not in ("add", "fill") else node("!=", result, 0)

        if target is None:
            target = symbol(_broadcast(item.shape for item in args if isinstance(item, Tensor)), dtype)
        self.write(target, formula, args)
        return (target, target.__class__(target.meta, target.place)) if isinstance(sample, tuple) else target

    def view(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        views = func(args[0].meta, *args[1:], **kwargs)
        if isinstance(views, Tensor):
            return Symbol(views, args[0].place)
        return [Symbol(view, args[0].place) for view in views]

    def write(self, target: Symbol, formula: Callable[..., Node], args: Sequence[Any]) -> Symbol:
        operands = [self._operand(item, target.shape) if isinstance(item, Tensor) else item for item in args]
        if target.dtype.is_complex or any(isinstance(item, complex) for item in args):
            raise self.origin.refusal("computes with complex numbers")
        if target.numel() or target.place.contents is None:
            step = Step(formula, operands)
            target.place.contents = Write(Layout.of(target.meta), step, target.place.contents, self.origin)
        return target

    def _operand(self, tensor: Tensor, shape: Sequence[int]) -> Read | Node:
        if isinstance(tensor, Symbol):
            return tensor.read(lambda meta: meta.expand(shape))
        if tensor.numel() != 1 or tensor.requires_grad:
            kind = "trained parameter" if tensor.requires_grad else f"tensor of shape {list(tensor.shape)}"
            raise self.origin.refusal(f"reads a {kind} that is not an argument")
        return lift(tensor.item())

    def _filled(self, func: Any, args: Any, kwargs: dict[str, Any], value: Any) -> Symbol:
        metas = [item.meta if isinstance(item, Symbol) else item for item in args]
        shape = next((item for item in metas if isinstance(item, list)), getattr(metas[0], "shape", ()))
        default = metas[0].dtype if isinstance(metas[0], Tensor) else torch.tensor(value * 1.0).dtype
        if "full" in func.__name__ and not isinstance(metas[0], Tensor):
            default = torch.tensor(value).dtype
        result = symbol(shape, kwargs.get("dtype") or default)
        constant = value if result.is_floating_point() else torch.tensor(value).to(result.dtype).item()
        return self.write(result, lift, [constant])

    def _cast(self, source: torch.dtype, dtype: torch.dtype) -> Callable[[Node], Node]:
        """A result stays in fp32 where the function casts it back to an input's dtype."""
        if dtype == source or dtype in self._unrounded or (source == torch.bool and dtype != torch.float64):
            return lift
        if dtype == torch.bool:
            return lambda x: node("!=", x, 0)
        if dtype.is_floating_point and dtype in FORMATS:
            return lambda x: node("rounded_to", x, detail=FORMATS[dtype])
        if dtype.is_floating_point or not source.is_floating_point:
            raise self.origin.refusal(f"casts {source} to {dtype}, which a generated kernel cannot")
        self._has_integers = True
        bounds = (torch.iinfo(dtype).min, torch.iinfo(dtype).max) if dtype.itemsize == 1 else ()
        return lambda x: clamp(to_whole("trunc", x), *bounds)
