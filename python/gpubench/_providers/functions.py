"""A user's function as a provider: finding it, and fitting the problem's tensors to its parameters."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any
from unittest import mock

import torch

from gpubench._engine.abi import engine_table
from gpubench._engine.errors import OpError, ProviderError, require
from gpubench._engine.problem import FILLED, Function, Problem, Solution, Tensors
from gpubench._user_op.loading import load_module

# A file that imports one of these is only unsupported without it. Any other missing module is a mistake.
_OPTIONAL_PACKAGES = {
    **{name: name for name in ("triton", "tilelang", "helion", "xformers", "cupy", "torchao")},
    **{name: name for name in ("vllm", "sglang")},
    **{name: name.replace("_", "-") for name in ("liger_kernel", "sgl_kernel", "flash_attn", "flag_gems")},
    "flashinfer": "flashinfer-python",
    "cutlass": "nvidia-cutlass-dsl",
    **dict.fromkeys(("cuda", "cuda.tile"), "cuda-tile"),
    "cudnn": "nvidia-cudnn-frontend",
}


@contextlib.contextmanager
def importing_provider() -> Iterator[None]:
    """Lets the file's own error through, or declines if that is only the lack of an optional package."""
    cause: BaseException
    try:
        yield
        return
    except OpError as error:
        cause = error.__cause__ or ImportError(str(error))
    except ModuleNotFoundError as error:
        cause = error
    if isinstance(cause, ModuleNotFoundError) and cause.name in _OPTIONAL_PACKAGES:
        raise NotImplementedError(f"{cause}: pip install {_OPTIONAL_PACKAGES[cause.name]}")
    raise cause from cause.__cause__


def _load_file(path: str) -> Any:
    with importing_provider():
        return load_module(path)


def _import_module(name: str) -> Any:
    """A checkout in the working folder comes before an installed copy, as with `python -m`."""
    sys.path.insert(0, "")
    try:
        return require(name, name.partition(".")[0])
    finally:
        sys.path.remove("")


def find_function(source: str) -> Function:
    place, _, name = source.rpartition(":")
    try:
        module = _load_file(place) if place.endswith(".py") else _import_module(place)
    except ModuleNotFoundError as error:
        if place.endswith(".py"):
            raise
        package = (error.name or place).partition(".")[0]
        raise NotImplementedError(f"{error}: pip install {package}") from error
    try:
        function: Function = functools.reduce(getattr, name.split("."), module)
    except AttributeError:  # Python's message would show the module's generated name.
        raise ProviderError(f"{place} defines no `{name}`") from None
    return function


@dataclass
class _Signature:
    parameters: list[Parameter] = field(default_factory=list)  # without *args and **kwargs
    written: list[str] = field(default_factory=list)  # what an operator's schema says that it writes
    takes_any_positional: bool = False
    takes_any_keyword: bool = False

    @staticmethod
    def of(function: Function) -> _Signature:
        schema = getattr(getattr(function, "default", function), "_schema", None)
        if schema is not None:
            parameters = [
                Parameter(
                    a.name,
                    Parameter.KEYWORD_ONLY if a.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                    default=a.default_value if a.has_default_value() else Parameter.empty,
                )
                for a in schema.arguments
            ]
            return _Signature(parameters, [a.name for a in schema.arguments if a.is_write])
        try:
            declared = inspect.signature(getattr(function, "forward", function)).parameters.values()
        except ValueError:  # Many functions written in C have none.
            return _Signature()
        kinds = [p.kind for p in declared]
        named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return _Signature(named, [], Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds)


def names_for(meaning: str) -> list[str]:
    """The names that give a parameter this meaning, from src/providers/signatures/argument_names.h."""
    return str(engine_table("argument_names")[meaning]).split()


def _output_parameters(signature: _Signature, problem: Problem) -> list[str]:
    """The parameters for the outputs: one for each, or a single one that gets them all."""
    inputs = [spec.name for spec in problem.inputs]
    names = [p.name for p in signature.parameters if p.name not in inputs]
    outputs = [spec.name for spec in problem.outputs]
    if not outputs or set(outputs) <= set(names):
        return outputs
    if signature.written and not any(spec.in_place for spec in problem.inputs):
        return signature.written
    return [name for name in names_for("out") if name in names][:1]


def _gradient_parameters(signature: _Signature, problem: Problem) -> list[str]:
    """The parameters for the outputs' gradients: one for each dy, or a single one that gets them all."""
    inputs = [spec.name for spec in problem.inputs]
    operands, gradients = inputs[: len(inputs) - problem.dy_count], inputs[len(inputs) - problem.dy_count :]
    names = [p.name for p in signature.parameters if p.name not in operands]
    if gradients and set(gradients) <= set(names):
        return gradients
    return [name for name in names_for("dy") if name in names][:1]


def _assign(names: list[str], tensors: Tensors) -> dict[str, Any]:
    if len(names) == 1 and len(tensors) > 1:
        return {names[0]: tuple(tensors)}
    if names and len(names) != len(tensors):
        raise NotImplementedError(f"it takes {', '.join(names)}, and this op has {len(tensors)} such tensors")
    return dict(zip(names, tensors, strict=False))


def _inputs_by_name(parameters: list[Parameter], problem: Problem) -> dict[str, int]:
    """The position of each of the problem's `named_inputs` that the function asks for."""
    places = {spec.name: place for place, spec in enumerate(problem.inputs)}
    asked = [p for p in parameters if p.name in problem.named_inputs]
    for parameter in asked:
        if parameter.name not in places and parameter.default is Parameter.empty:
            raise NotImplementedError(f"it takes `{parameter.name}`, which this case lacks")
    return {p.name: places[p.name] for p in asked if p.name in places}


def is_triton_kernel(function: object) -> bool:
    """Also one under `triton.autotune` or in the interpreter. Triton need not be installed."""
    return any(kind.__module__.startswith("triton.runtime.") for kind in type(function).__mro__)


@contextlib.contextmanager
def noting_triton_kernels(details: dict[str, str]) -> Iterator[None]:
    """Notes the settings that each autotuner chooses, and the most registers and spills of what then runs."""
    if (runtime := sys.modules.get("triton.runtime")) is None:
        yield
        return
    launch, tune = runtime.JITFunction.run, runtime.Autotuner.run
    compiled: list[Any] = []

    def launching(*arguments: Any, **keywords: Any) -> Any:
        compiled.append(launch(*arguments, **keywords))
        return compiled[-1]

    def tuning(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        before = len(compiled)
        result = tune(tuner, *arguments, **keywords)
        del compiled[before:-1]  # Those were the other settings.
        chosen = tuner.best_config.all_kwargs().items()
        details[f"autotune.{tuner.base_fn.__name__}"] = " ".join(f"{name}={value}" for name, value in chosen)
        return result

    with (
        mock.patch.object(runtime.JITFunction, "run", launching),
        mock.patch.object(runtime.Autotuner, "run", tuning),
    ):
        yield
    if loaded := [kernel for kernel in compiled if hasattr(kernel, "n_regs")]:
        details["registers"] = str(max(kernel.n_regs for kernel in loaded))
        details["spill_bytes"] = str(4 * max(kernel.n_spills for kernel in loaded))  # Triton counts words.


def solve_with(function: Function, problem: Problem, tuned: Mapping[str, Any] | None = None) -> Solution:
    """`tuned` holds the keywords of one variant of --tune."""
    if is_triton_kernel(function):
        raise ProviderError(
            "it is a @triton.jit kernel, which needs a grid; name a Python function that takes the tensors "
            "and launches it, as in `def run(x, out): kernel[grid](x, out, ...)`"
        )
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        function = function().to(problem.device)
    signature = _Signature.of(function)
    parameters = signature.parameters
    gradients, outputs = _gradient_parameters(signature, problem), _output_parameters(signature, problem)
    if gradients and problem.mode == "fwd":
        raise NotImplementedError(f"it takes `{gradients[0]}`, so it is a backward function")
    autograd = problem.mode != "fwd" and not gradients
    if autograd and any(p.name in outputs and p.default is Parameter.empty for p in parameters):
        raise NotImplementedError(f"it fills `{outputs[0]}` and takes no `dy`, so it has no backward")
    filled = [] if autograd else outputs
    names = [p.name for p in parameters]
    wants_all = signature.takes_any_keyword and problem.family == "python"
    keywords = {name: value for name, value in problem.keywords.items() if name in names or wants_all}
    for name, value in (tuned or {}).items():
        if name not in names and not signature.takes_any_keyword:
            raise ProviderError(f"it has no parameter `{name}`, which --tune sets")
        keywords[name] = value
    by_name = _inputs_by_name(parameters, problem)
    slots = [p for p in parameters if p.name not in (*outputs, *gradients, *keywords, *problem.named_inputs)]
    required = [p.name for p in slots if p.default is Parameter.empty]
    wanted = len(required)

    def call(inputs: Tensors, targets: Tensors) -> Any:
        count = len(inputs) - (problem.dy_count if gradients else 0)
        named = keywords | _assign(gradients, inputs[count:]) | _assign(filled, targets)
        named |= {name: inputs[place] for name, place in by_name.items()}
        operands = problem.arguments([inputs[i] for i in range(count) if i not in by_name.values()])
        if wanted == len(operands) + 1 or (problem.routed and "up" in required):
            operands = problem.unpack(operands)
        if slots and (
            wanted > len(operands) or (len(operands) > len(slots) and not signature.takes_any_positional)
        ):
            takes = "1 tensor" if wanted == 1 else f"{wanted} tensors"
            raise NotImplementedError(f"it takes {takes}, and this op and layout give {len(operands)}")
        # Arguments go by position as far as possible, since some functions accept nothing else.
        named |= {p.name: operand for p, operand in zip(slots, operands, strict=False)}
        positional = []
        for parameter in parameters if slots else []:
            if parameter.name not in named or parameter.kind == Parameter.KEYWORD_ONLY:
                break
            positional.append(named.pop(parameter.name))
        result = function(*positional, *operands[len(slots) :], **named)
        if filled:
            return FILLED
        if result is None and problem.outputs and not autograd:
            raise TypeError("it returned None, and has no parameter named `out`")
        return result

    return Solution(
        call,
        forward_only=not gradients,
        dependent_launch=getattr(function, "dependent_launch", False) is True,
        in_place=getattr(function, "in_place", False) is True,
    )
