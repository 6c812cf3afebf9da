"""Compiles a Python provider in a fork of the worker, for src/run/workers/ahead.h.

The fork cannot use the card. It runs the provider's code only until that has asked for its builds, and
whatever goes wrong there costs nothing but the head start.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib
import itertools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.problem import Problem, Solution
from gpubench._engine.tensors import device_of, span
from gpubench._problem_files.definitions import DefinitionProblem
from gpubench._problem_files.folders import solution_in
from gpubench._problem_files.json_solutions import read_solution
from gpubench._problem_files.model_solutions import build_model_solution
from gpubench._problem_files.opening import open_op
from gpubench._providers import extension_build
from gpubench._providers.extension_exports import Sources, load_export
from gpubench._providers.kinds import EXTENSION_PREFIX

_PATIENCE_S = 1.5  # for the provider's own code, between two compilations. It may never return.
_MOST_BYTES = 2 << 30  # of tensors, which cost memory only if the provider's PyTorch code writes to them
_MOST_SHARES = 8

_card = functools.cache(torch.cuda.get_device_properties)  # It is read before the fork.


def _text_of(source: str) -> str:
    path = source if source.endswith((".py", ".json")) else source.rpartition(":")[0]
    return Path(path).read_text("latin-1") if os.path.isfile(path) else ""


def _can_rehearse(source: str, request: dict[str, Any]) -> bool:
    """A `ModelNew` cannot be made without the card."""
    on_gpu = device_of(request["device"]).type == "cuda"
    return on_gpu and bool(request["problem"]) and not source.endswith(".py") and "triton" in _text_of(source)


def most_shares(source: str, request: dict[str, Any]) -> int:
    """Runs in the worker, which also does here what each fork would repeat."""
    is_model = source.endswith(".py") and "load_inline" in _text_of(source)
    shares = int(is_model or source.startswith(EXTENSION_PREFIX) or source.endswith(("/", ".json")))
    if _can_rehearse(source, request):
        importlib.import_module("triton.runtime.cache").triton_key()
        shares = _MOST_SHARES if "autotune" in _text_of(source) else 1
    if (device := device_of(request["device"])).type == "cuda":
        _card(device)
    return shares


def _end_in(seconds: float) -> None:
    """0 sets no limit. The provider's code may take over SIGALRM, so a thread of C keeps the time."""
    faulthandler.cancel_dump_traceback_later()
    if seconds:
        faulthandler.dump_traceback_later(seconds, file=2, exit=True)


def _allowing(seconds: float, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with this long to run. 0 sets no limit."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        _end_in(seconds)
        try:
            return function(*arguments, **keywords)
        finally:
            _end_in(_PATIENCE_S)

    return call


class _AsIfOnCard(torch.overrides.TorchFunctionMode):
    """Keeps every tensor on the host, and says that it is on the card."""

    def __init__(self, device: torch.device) -> None:
        self._answers = {"is_cuda": True, "device": device, "get_device": device.index}

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = getattr(function.__self__ if function.__name__ == "__get__" else function, "__name__", "")
        if name in self._answers and arguments and isinstance(arguments[0], Tensor):
            return self._answers[name]
        keywords = {key: "cpu" if key == "device" else value for key, value in (keywords or {}).items()}
        return function(*arguments, **keywords)


def _rehearse(solution: Solution, problem: Problem, request: dict[str, Any]) -> bool:
    """Calls the function with Triton's launches turned into compilations. Gives whether there were any.

    Nothing here can be timed, so no autotuner can store a choice.
    """
    from triton import runtime
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.driver import CudaLauncher

    card, launch = _card(problem.device), runtime.JITFunction.run
    runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: problem.device.index,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 10 * card.major + card.minor, 32),
        )
    )
    launches = itertools.count()

    def compile_kernel(kernel: Any, *arguments: Any, **keywords: Any) -> None:
        if next(launches) % request["shares"] == request["share"]:
            with contextlib.suppress(Exception):  # An autotuner passes over a setting that fails.
                compiled = launch(kernel, *arguments, **keywords | {"warmup": True})
                CudaLauncher(compiled.src, compiled.metadata)  # This compiles the C code that launches it.

    def compile_each(tuner: Any, *arguments: Any, **keywords: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        for config in tuner.prune_configs(keywords):
            tuner.fn.run(*arguments, **keywords, **config.all_kwargs())

    runtime.JITFunction.run = _allowing(request["timeout_s"], compile_kernel)
    runtime.Autotuner.run = compile_each
    inputs, outputs = (
        [torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype) for spec in specs]
        for specs in (problem.inputs, problem.outputs)
    )
    with _AsIfOnCard(problem.device):
        if solution.forward_only and problem.mode != "fwd":
            operands, dys = inputs[: -problem.dy_count], inputs[-problem.dy_count :]
            _, results, leaves = problem.forward(lambda tensors: solution.function(tensors, []), operands)
            torch.autograd.grad(results, leaves, dys, allow_unused=True)
        else:
            solution.function(inputs, outputs)
    return next(launches) > 0


def _run_program(command: Any, *others: Any, run: Any = subprocess.run, **options: Any) -> Any:
    """Gives ninja time, but only in gpubench's cache. In PyTorch's, providers may share a folder."""
    if command[0] != "ninja" or "--version" in command:
        return run(command, *others, **options)
    if not Path(options["cwd"]).is_relative_to(extension_build.cache_folder()):
        raise SystemExit
    return _allowing(0, run)(command, *others, **options)


def _build(source: str, op_source: str, on_gpu: bool) -> None:
    importlib.import_module("torch.utils.cpp_extension")
    _end_in(_PATIENCE_S)
    if source.startswith(EXTENSION_PREFIX):
        description = source.removeprefix(EXTENSION_PREFIX)
        if on_gpu or not Sources(description).has_cu_file:
            load_export(description)
        return
    if source.endswith("/"):
        op = open_op(op_source)
        name = op.schema.name if isinstance(op, DefinitionProblem) else None
        source = solution_in(source, op.definition.path, name)
    if source.endswith(".py"):
        build_model_solution(source, op_source.partition("\t")[0])
    elif on_gpu:
        _ = read_solution(source).function


def compile_ahead(
    source: str, request: dict[str, Any], prepare: Callable[[], tuple[Solution, Problem]]
) -> bool:
    """Runs in the fork, and leaves it unfit for anything else. Gives whether another shape may need more."""
    torch.set_num_threads(1)  # The other threads were not forked.
    vars(subprocess)["run"], extension_build.is_ahead = _run_program, True
    if (device := device_of(request["device"])).type == "cuda":
        answers = {"get_device_properties": _card(device), "is_available": True, "_lazy_init": None}
        answers |= dict.fromkeys(
            ("current_device", "_exchange_device", "_maybe_exchange_device"), device.index
        )
        vars(torch.cuda).update({name: lambda *_, x=x, **__: x for name, x in answers.items()})
    if not _can_rehearse(source, request):
        _build(source, request["op_source"], device.type == "cuda")
        return False
    _end_in(_PATIENCE_S)
    solution, problem = prepare()
    sizes = (
        span(spec.shape, spec.strides) * spec.dtype.itemsize for spec in (*problem.inputs, *problem.outputs)
    )
    return sum(sizes) <= _MOST_BYTES and _rehearse(solution, problem, request)
