"""Timing and checking of any callables, for ops that are not in the catalogue."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpubench._engine import LaunchHook, ask
from gpubench._replies import Replies
from gpubench._rows import Row, flat_row, rows_of


class _Contest:
    """Callables that take turns over copies of their inputs."""

    def __init__(self, functions: dict[str, Callable[..., Any]], inputs: Sequence[Any]) -> None:
        self.functions = functions
        self.slots = [self.copy_of(inputs)]
        self.returned: dict[tuple[str, int], Any] = {}

    @staticmethod
    def copy_of(inputs: Sequence[Any]) -> list[Any]:
        import torch

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            if 0 in tensor.stride():
                return tensor.detach().clone()
            # Unlike clone(), this keeps the gaps of a sliced tensor.
            room = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
            )
            return room.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

        return [copy(item) if isinstance(item, torch.Tensor) else item for item in inputs]

    def call(self, label: str, slot: int) -> Any:
        # A slot keeps its output until its next turn, so that outputs rotate too.
        self.returned.pop((label, slot), None)
        self.returned[label, slot] = self.functions[label](*self.slots[slot])
        return self.returned[label, slot]

    def time(self, request: dict[str, Any], labels: list[str]) -> list[Row]:
        import torch

        from gpubench._tensors import on_stream

        text = json.dumps(request | {"labels": labels})
        self.slots += [self.copy_of(self.slots[0]) for _ in range(int(ask("gpubench_count_slots", text)) - 1)]
        if request["kind"] == "cuda":
            torch.cuda.synchronize()
        replies = Replies()

        def launch(index: int, slot: int, stream: int | None, result: Any) -> None:
            def work() -> None:
                with on_stream(stream):
                    self.call(labels[index], slot)

            replies.answer(result.contents, work)

        try:
            return rows_of(ask("gpubench_time_callables", text, LaunchHook(launch)))
        finally:
            replies.raise_interruption()


def _mismatch(got: Any, expected: Any, rtol: float | None, atol: float | None) -> str:
    import torch

    from gpubench._tensors import tensors_in

    try:
        # A wider reference is rounded to the result's type, whose default tolerances then apply.
        rounded = [e.to(g.dtype) for g, e in zip(tensors_in(got), tensors_in(expected), strict=True)]
        torch.testing.assert_close(
            tensors_in(got), rounded, rtol=rtol, atol=atol, equal_nan=True, check_device=False
        )
    except (AssertionError, ValueError) as error:
        return " ".join(str(error).split())
    return ""


def _failed_row(label: str, message: str, request: dict[str, Any], timed: list[Row]) -> Row:
    case = {"id": f"custom/{label}", "op": "custom", "mode": "fwd", "dtype": "", "shape": [], "warnings": []}
    run = timed[0] if timed else {"device": request["kind"], "timer": "", "cache": ""}
    row = case | {"provider": label, "status": "wrong", "message": message}
    return flat_row(row, {"device": {"name": run["device"]}, "settings": run})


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

    With a `reference`, each result is checked before timing and after it, by `torch.testing.assert_close`.
    `bytes` defaults to the sizes of the inputs and the result. The options are the command's `timer`,
    `cache`, `budget`, `warmup`, `iters` and `seed`. A cold cache needs `inputs`, to rotate over copies of
    them; without, the default is warm.
    """
    import torch

    from gpubench._tensors import tensors_in

    tensors = tensors_in(tuple(inputs))
    if unknown := set(options) - {"timer", "cache", "budget", "warmup", "iters", "seed"}:
        raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
    if not functions or (rtol is None) != (atol is None):
        raise ValueError("give at least one function, and both rtol and atol or neither")
    if options.setdefault("cache", "cold" if tensors else "warm") == "cold" and not tensors:
        raise ValueError(
            "a cold cache needs the tensors as `inputs`, so that each launch can have its own copy"
        )

    contest = _Contest(dict(functions), inputs)
    expected = reference(*contest.copy_of(inputs)) if reference else None
    faults = {}
    for label in functions:
        result = contest.call(label, 0)
        faults[label] = _mismatch(result, expected, rtol, atol) if reference else ""
        contest.slots[0] = contest.copy_of(inputs)  # one that changes its inputs must not spoil the next
    results = tensors_in(result)
    devices = [tensor.device for tensor in tensors + results] or [
        torch.device("cuda" if torch.cuda.is_available() else "cpu")
    ]
    gpu = next((device for device in devices if device.type == "cuda"), None)
    read, written = (max(sum(tensor.nbytes for tensor in side), 1) for side in (tensors, results))
    scale = bytes / (read + written) if bytes else 1
    request = {
        "kind": "cuda" if gpu else "host",
        "index": (torch.cuda.current_device() if gpu.index is None else gpu.index) if gpu else 0,
        "options": json.dumps(options),
        "read_bytes": max(round(read * scale), 1),
        "write_bytes": max(round(written * scale), 1),
        "flops": flops,
    }

    right = [label for label in functions if not faults[label]]
    timed = contest.time(request, right) if right else []
    for label in right if reference else []:
        # Another's timed launches may have reused this one's memory, so it runs once more.
        fault = _mismatch(contest.call(label, len(contest.slots) - 1), expected, rtol, atol)
        faults[label] = fault and f"right before timing, but not after it: {fault}"
    rows = {row["provider"]: row for row in timed}
    for row in timed:
        row["dtype"] = str(tensors[0].dtype).removeprefix("torch.") if tensors else ""
        if faults[next(iter(functions))]:
            row.update({"speedup": None, "speedup_ci_low": None, "speedup_ci_high": None, "verdict": None})
        if not tensors and not bytes:
            row.update({"gbps": None, "pct_of_limit": None})
    return [
        _failed_row(label, faults[label], request, timed) if faults[label] else rows[label]
        for label in functions
    ]


def do_bench(
    function: Callable[..., Any], *inputs: Any, quantiles: Sequence[float] | None = None, **options: Any
) -> float | list[float]:
    """The median time of `function(*inputs)` in milliseconds, or these quantiles, as Triton's gives."""
    import torch

    samples_ms = (
        torch.tensor(compare({"function": function}, inputs, **options)[0]["samples_us"]).double() / 1e3
    )
    if quantiles is None:
        return float(samples_ms.quantile(0.5))
    return [float(samples_ms.quantile(share)) for share in quantiles]
