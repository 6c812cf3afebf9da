"""Records a run of the reference as a list of aten operators.

The tape knows storages and not tensors. Views then need no replay, and a write reaches every alias.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from gpubench._engine.tensors import is_dense, storage_bytes
from gpubench._user_op import operators
from gpubench._user_op.formats import component, format_of
from gpubench._user_op.operators import Kind


@dataclass(eq=False)
class Storage:
    dtype: torch.dtype
    size: int
    device: torch.device
    constant: Tensor | None = None
    is_from_outside: bool = False


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int
    conjugated: bool
    negated: bool

    @property
    def is_float(self) -> bool:
        return format_of(self.dtype) is not None

    @property
    def is_reinterpreted(self) -> bool:
        """Whether it reads its storage's bits as another dtype."""
        return component(self.dtype) != self.storage.dtype


@dataclass(eq=False)
class Step:
    operator: Any
    name: str
    kind: Kind
    arguments: dict[str, Any]
    operands: list[View]
    written: list[View]
    created: list[View | None]
    flops: int = 0  # Only matrix products and convolutions have any.
    may_use_tf32: bool = False

    @functools.cached_property
    def results(self) -> list[View]:
        return [*self.written, *(view for view in self.created if view)]

    @property
    def read(self) -> list[View]:
        """The operands whose values matter. A copy only overwrites its first."""
        return self.operands[1:] if self.name == "copy" else self.operands

    def arguments_with(self, tensors: Mapping[View, Tensor]) -> dict[str, Any]:
        return {name: _replaced(value, View, tensors.__getitem__) for name, value in self.arguments.items()}

    def call(self, arguments: dict[str, Any]) -> list[Any]:
        """Gives a flat list of what the operator returned."""
        # Python would take a keyword `self` for its own.
        names = list(arguments)
        count = names.index("self") + 1 if "self" in names else 0
        keywords = {name: arguments[name] for name in names[count:]}
        return _flat(self.operator(*(arguments[name] for name in names[:count]), **keywords))


@dataclass
class Tape:
    inputs: list[View] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    flops: int = 0
    is_complete: bool = True
    asserts_on_values: bool = False
    draws: bool = False  # random numbers


class DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # The default imports torch._dynamo, which takes seconds.
        return False


class RecurrentLayers(TorchFunctionMode):
    """Keeps cuDNN's and oneDNN's recurrent operators off the tape, since those cannot be replayed in fp64."""

    def __init__(self, recorder: Recorder | None) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "_use_cudnn_rnn_flatten_weight":
            return False  # A module would move its weights to a storage that the tape does not know.
        if name not in operators.RECURRENT or not (self._recorder or torch.is_grad_enabled()):
            return func(*args, **kwargs)
        if self._recorder and not torch.is_grad_enabled():
            # As one step, it is replayed by the same library. Its thousands of steps would take minutes.
            layer = getattr(torch.ops.aten, name)
            with _disable_current_modes():
                operator = layer.data if isinstance(args[3], tuple | list) else layer.input
                return self._recorder.__torch_dispatch__(operator, (), args, kwargs)
        if self._recorder:
            self._recorder.allows_tf32 |= operators.may_use_tf32(name, [args[0]])
        enabled = torch._C._get_cudnn_enabled(), torch._C._get_mkldnn_enabled()
        try:
            torch._C._set_cudnn_enabled(False)
            torch._C._set_mkldnn_enabled(False)
            return func(*args, **kwargs)
        finally:
            torch._C._set_cudnn_enabled(enabled[0])
            torch._C._set_mkldnn_enabled(enabled[1])


class Recorder(DispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.allows_tf32 = False  # in every product, whatever PyTorch's settings say
        self._storages: dict[StorageWeakRef, Storage] = {}
        self.tape = Tape(inputs=[self._view(tensor) for tensor in inputs])

    def finish(self, outputs: Sequence[Tensor]) -> Tape:
        self.tape.outputs = [self._operand(tensor) for tensor in outputs]
        return self.tape

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema") or not _all_dense([*args, *kwargs.values()]):
            self.tape.is_complete = False
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled():
            # Autograd, which takes composite operators apart, has been skipped.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        named = dict(zip(operators.parameters_of(func), args, strict=False)) | kwargs
        shaping = functools.partial(self._shaping_operand, operators.shaping_dtypes(func, named))
        arguments = {name: _replaced(value, Tensor, shaping) for name, value in named.items()}
        result = func(*args, **kwargs)
        if not _all_dense(result):
            self.tape.is_complete = False
        elif not operators.has_tag(func, "inplace_view"):
            flops = _flops(func, args, kwargs, result)
            self._record(func, named, arguments, result, flops)
            self.tape.flops += flops
        return result

    def _record(
        self, operator: Any, named: dict[str, Any], arguments: dict[str, Any], result: Any, flops: int
    ) -> None:
        name = operators.name_of(operator)
        self.tape.asserts_on_values |= name in operators.ASSERTING
        # An `out` argument may have been resized.
        targets = operators.written_arguments(operator, named)
        arguments |= {target: _replaced(named[target], Tensor, self._view) for target in targets}
        written = views_in([arguments[target] for target in targets])
        if operators.draws(operator, named):
            self.tape.draws = True
            # What was drawn becomes a constant when it is next read.
            for tensor in _flat([named[target] for target in targets]):
                self._storages.pop(StorageWeakRef(tensor.untyped_storage()), None)
            return
        leaves = _flat(result)
        is_new = [isinstance(leaf, Tensor) and not self._knows(leaf) for leaf in leaves]
        created = [self._view(leaf) if new else None for leaf, new in zip(leaves, is_new, strict=True)]
        if written or any(is_new):
            kind = operators.kind_of(operator, named)
            tensors = [leaf for leaf in _flat(list(named.values())) if isinstance(leaf, Tensor)]
            is_product = flops > 0 or name in operators.RECURRENT
            tf32 = is_product and (self.allows_tf32 or operators.may_use_tf32(name, tensors))
            operands = views_in(list(arguments.values()))
            step = Step(operator, name, kind, arguments, operands, written, created, flops, tf32)
            self.tape.steps.append(step)

    def _knows(self, tensor: Tensor) -> bool:
        return StorageWeakRef(tensor.untyped_storage()) in self._storages

    def _shaping_operand(self, dtypes: tuple[torch.dtype, ...], tensor: Tensor) -> View:
        """Keeps the recorded value of an operand that decides a shape, on which later steps rely."""
        if tensor.dtype not in dtypes:
            return self._operand(tensor)
        view = self._operand(tensor.clone())
        view.storage.is_from_outside = False
        return view

    def _operand(self, tensor: Tensor) -> View:
        known = len(self._storages)
        view = self._view(tensor)
        if len(self._storages) > known:
            size = view.storage.size * view.storage.dtype.itemsize
            view.storage.constant = storage_bytes(tensor)[:size].clone().view(view.storage.dtype)
            view.storage.is_from_outside = True
        return view

    def _view(self, tensor: Tensor) -> View:
        memory, dtype = tensor.untyped_storage(), component(tensor.dtype)
        storage = self._storages.setdefault(StorageWeakRef(memory), Storage(dtype, 0, tensor.device))
        storage.size = max(storage.size, memory.nbytes() // storage.dtype.itemsize)
        layout = (tensor.shape, tensor.stride(), int(tensor.storage_offset()))
        return View(storage, tensor.dtype, *layout, tensor.is_conj(), tensor.is_neg())


def _replaced(value: Any, kind: type, replacement: Callable[[Any], Any]) -> Any:
    """Like tree_map_only, whose generality costs more than a small operator does."""
    if isinstance(value, list | tuple):
        return [_replaced(item, kind, replacement) for item in value]
    return replacement(value) if isinstance(value, kind) else value


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list | tuple) else [value]


def views_in(tree: object) -> list[View]:
    return [leaf for leaf in _flat(tree) if isinstance(leaf, View)]


def _all_dense(tree: object) -> bool:
    return all(is_dense(leaf) for leaf in _flat(tree) if isinstance(leaf, Tensor))


def _flops(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int:
    # The counter's module imports Triton, which most ops need not wait for.
    name = operators.name_of(operator)
    if operator.namespace == "aten" and not any(word in name for word in ("mm", "conv", "attention")):
        return 0
    from torch.utils.flop_counter import flop_registry

    formula = flop_registry.get(operator.overloadpacket)
    if formula is None:
        return 0
    # The formulas take no positional dtype, which `mm` with an `out_dtype` has.
    operands = [item for item in args if not isinstance(item, torch.dtype)]
    return int(formula(*operands, **kwargs, out_val=result))
