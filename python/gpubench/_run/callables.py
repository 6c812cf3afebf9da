"""`compare`, `assert_right` and `do_bench`: any callables, checked and timed as an op with no name."""

from __future__ import annotations

import contextlib
import inspect
import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpubench._run.rows import Row
from gpubench._run.sweep import run_labelled, with_labels

_TIMING_OPTIONS = {"timer", "cache", "spacer", "budget", "warmup", "iters", "probe", "explain"}
_CHECKING_OPTIONS = {"seed", "check", "accuracy", "require"}
_OPTIONS = _TIMING_OPTIONS | _CHECKING_OPTIONS | {"mode", "baseline"}
_TRITONS_ORDER = ("warmup", "rep", "grad_to_none", "quantiles", "return_mode")
_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "min": min,
    "max": max,
    "all": list,
}


def compare(
    functions: Mapping[str, Callable[..., Any]] | Sequence[Callable[..., Any]],
    inputs: Sequence[Any] = (),
    *,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    bytes: int | None = None,
    flops: int = 0,
    **options: Any,
) -> list[Row]:
    """Times callables side by side on `inputs`. Speedups are relative to the first.

    With a `reference`, they are checked as the providers of a user's op are. `bytes` defaults to the sizes of
    the inputs and the result. The options are the command's `mode`, `baseline`, `timer`, `cache`, `spacer`,
    `budget`, `warmup`, `iters`, `seed`, `check`, `accuracy`, `probe`, `explain` and `require`. A cold cache
    needs `inputs`, to rotate over copies of them; without, the default is warm. If no `timer` is given and a
    CUDA graph cannot capture one of the callables, all are timed with events.
    """
    if unknown := set(options) - _OPTIONS:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    return _rows(functions, inputs, reference, options | {"rtol": rtol, "atol": atol}, bytes, flops)


def assert_right(
    function: Callable[..., Any],
    *inputs: Any,
    reference: Callable[..., Any],
    backward: bool = False,
    **options: Any,
) -> None:
    """Checks `function(*inputs)` against `reference(*inputs)` as a run does, and times nothing.

    Raises AssertionError unless it is right. With `backward`, the gradients are checked too: those of the
    inputs that require one, or else of every floating-point input. The options are `accuracy`, `check`,
    `require`, `seed`, `rtol` and `atol`. The inputs are left as they are.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    if unknown := set(options) - _CHECKING_OPTIONS - {"rtol", "atol"}:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    if not callable(reference):
        raise TypeError("the reference must be a function of the inputs, and not its result")
    options |= {"mode": "fwd_bwd" if backward else "fwd", "cache": "warm", "timer": "events"}
    import torch

    from gpubench._engine.tensors import copy_of

    # The judge needs tensors that count their versions, which those of inference mode do not.
    with_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
        own = [copy_of(x) if isinstance(x, torch.Tensor) and x.is_inference() else x for x in inputs]
        (row,) = _rows({"function": function}, own, reference, options, timed=False)
    if row["status"] != "ok":
        raise AssertionError(row["message"])
    if row["conclusive"] is False:
        raise AssertionError("these inputs cannot show whether it is right: " + row["doubt"])


def _rows(
    functions: Mapping[str, Callable[..., Any]] | Sequence[Callable[..., Any]],
    inputs: Sequence[Any],
    reference: Callable[..., Any] | None,
    options: dict[str, Any],
    total_bytes: int | None = None,
    flops: int = 0,
    *,
    timed: bool = True,
) -> list[Row]:
    import torch

    from gpubench._run.unnamed_op import UnnamedOp

    named = with_labels(functions)
    inputs = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
    tensors = [item for item in inputs if isinstance(item, torch.Tensor)]
    if not named or (options.get("rtol") is None) != (options.get("atol") is None):
        raise ValueError("give at least one function, and both rtol and atol or neither")
    if options.setdefault("cache", "cold" if tensors else "warm") == "cold" and not tensors:
        raise ValueError(
            "a cold cache needs the tensors as `inputs`, so that each launch can have its own copy"
        )
    mode = str(options.get("mode") or "fwd").lower().replace("-", "_")
    if mode not in ("fwd", "bwd", "fwd_bwd"):
        raise ValueError(f"mode is {options['mode']!r}; it must be one of fwd, bwd, fwd_bwd")

    callables = [function for _, function in named]
    op = UnnamedOp(callables, inputs, reference, total_bytes, flops, mode, seeks_only_verdict=not timed)
    labelled = [(label or "function", op.solution(function)) for label, function in named]
    baseline = options.get("baseline")
    options |= {
        "device": str(op.device) if op.device.type == "cuda" else "host",
        "baseline": next((label for label, f in named if f is baseline), baseline or labelled[0][0]),
    }
    with contextlib.ExitStack() as streams:
        if op.device.type == "cuda":  # Events are recorded on the default stream, whichever the caller is on.
            torch.cuda.synchronize(op.device)
            streams.enter_context(torch.cuda.stream(torch.cuda.default_stream(op.device)))
        rows = run_labelled(labelled, op, options, op.turns, timed=timed)
        if options.get("timer") is None and _graph_has_failed(rows):
            rows = run_labelled(labelled, op, options | {"timer": "events"}, op.turns)
    labels = list(functions) if isinstance(functions, Mapping) else [label for label, _ in named]
    for label, row in zip(labels, rows, strict=True):
        dtype = str(tensors[0].dtype).removeprefix("torch.") if tensors else ""
        row["id"], row["provider"] = f"custom/{label}", label
        row.update({"dtype": dtype, "shape": (), "op_digest": None})
        row["message"] = re.sub(r"--(timer|accuracy|check) (\w+)", r'\1="\2"', row["message"])
        if not tensors and not total_bytes:
            row.update({"gbps": None, "pct_of_limit": None})
    return rows


def _graph_has_failed(rows: list[Row]) -> bool:
    """A launch on the default stream escapes a capture with no error, and leaves the graph empty."""
    is_empty = all(row["status"] == "ok" and row["grade"] is None and not row["kernels"] for row in rows)
    return rows[0]["timer"] == "graph" and (is_empty or any("--timer events" in r["message"] for r in rows))


def _takes_no_arguments(function: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError):  # Many functions written in C have no signature.
        return not inspect.signature(function).parameters
    return False


def do_bench(
    function: Callable[..., Any] | None = None,
    *inputs: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "median",
    rep: float | None = None,
    grad_to_none: Sequence[Any] | None = None,
    **options: Any,
) -> float | list[float]:
    """The time of `function(*inputs)` in milliseconds. It takes the options of Triton's and of `compare`.

    `rep` is `budget`, and `warmup` counts launches. With no `inputs` it is timed as Triton times it, with
    events on the default stream, so it may do anything. `timer="graph"` is more exact for a short kernel.
    """
    import torch

    function = options.pop("fn", function)  # Triton's name for it
    if function is None:
        raise TypeError("do_bench needs a function to time")
    if inputs and _takes_no_arguments(function):
        options.update(quantiles=quantiles, return_mode=return_mode, rep=rep, grad_to_none=grad_to_none)
        return do_bench(function, **options | dict(zip(_TRITONS_ORDER, inputs, strict=False)))
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is {return_mode!r}; it must be one of {', '.join(_SUMMARIES)}")

    def launch(*arguments: Any) -> Any:
        for tensor in grad_to_none or ():
            tensor.grad = None
        return function(*arguments)

    options.setdefault("budget", rep)
    if isinstance(options.get("warmup"), float):  # Triton's is in milliseconds.
        options["warmup"] = math.ceil(options["warmup"])
    if not inputs and torch.cuda.is_available():
        options.setdefault("timer", "events")
    (row,) = compare({"function": launch}, inputs, **options)
    if row["status"] != "ok":
        raise RuntimeError(f"it could not be timed: {row['message']}")
    samples_ms = [sample / 1e3 for sample in row["samples_us"]]
    if quantiles is None:
        return _SUMMARIES[return_mode](samples_ms)
    samples = torch.tensor(samples_ms, dtype=torch.float64)
    return [float(samples.quantile(float(quantile))) for quantile in quantiles]
