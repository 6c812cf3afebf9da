"""Timing and checking of any callables, as an op with no name."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpubench._rows import Row
from gpubench._sweep import run_labelled

_OPTIONS = {"timer", "cache", "budget", "warmup", "iters", "seed", "check", "accuracy", "probe", "require"}
_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "min": min,
    "max": max,
    "all": list,
}


def compare(
    functions: Mapping[str, Callable[..., Any]],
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
    the inputs and the result. The options are the command's `timer`, `cache`, `budget`, `warmup`, `iters`,
    `seed`, `check`, `accuracy`, `probe` and `require`. A cold cache needs `inputs`, to rotate over copies of
    them; without, the default is warm.
    """
    import torch

    from gpubench._unnamed_op import UnnamedOp

    tensors = [item for item in inputs if isinstance(item, torch.Tensor)]
    if unknown := set(options) - _OPTIONS:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    if not functions or (rtol is None) != (atol is None):
        raise ValueError("give at least one function, and both rtol and atol or neither")
    if options.setdefault("cache", "cold" if tensors else "warm") == "cold" and not tensors:
        raise ValueError(
            "a cold cache needs the tensors as `inputs`, so that each launch can have its own copy"
        )

    op = UnnamedOp(functions, inputs, reference, bytes, flops)
    labelled = [(str(label) or "function", op.solution(function)) for label, function in functions.items()]
    device = str(op.device) if op.device.type == "cuda" else "host"
    rows = run_labelled(
        labelled,
        op,
        options | {"device": device, "baseline": labelled[0][0], "rtol": rtol, "atol": atol},
        op.turns,
    )
    for label, row in zip(functions, rows, strict=True):
        dtype = str(tensors[0].dtype).removeprefix("torch.") if tensors else ""
        row.update(
            {"id": f"custom/{label}", "provider": label, "dtype": dtype, "shape": (), "op_digest": None}
        )
        if not tensors and not bytes:
            row.update({"gbps": None, "pct_of_limit": None})
    return rows


def do_bench(
    function: Callable[..., Any],
    *inputs: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "median",
    rep: float | None = None,
    grad_to_none: Sequence[Any] | None = None,
    **options: Any,
) -> float | list[float]:
    """The time of `function(*inputs)` in milliseconds. It takes the options of Triton's and of `compare`.

    `rep` is `budget`, and `warmup` counts launches.
    """
    import torch

    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is {return_mode!r}; it must be one of {', '.join(_SUMMARIES)}")

    def launch(*arguments: Any) -> Any:
        for tensor in grad_to_none or ():
            tensor.grad = None
        return function(*arguments)

    options.setdefault("budget", rep)
    (row,) = compare({"function": launch}, inputs, **options)
    if row["status"] != "ok":
        raise RuntimeError(f"it could not be timed: {row['message']}")
    samples_ms = [sample / 1e3 for sample in row["samples_us"]]
    if quantiles is None:
        return _SUMMARIES[return_mode](samples_ms)
    return [float(torch.tensor(samples_ms, dtype=torch.float64).quantile(share)) for share in quantiles]
