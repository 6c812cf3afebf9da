"""Results as flat rows."""

from __future__ import annotations

from typing import Any, TypedDict


class Row(TypedDict):
    """One provider on one case. What was not measured is None."""

    id: str
    op: str
    mode: str
    dtype: str
    shape: tuple[int, ...]
    provider: str
    status: str
    message: str
    warnings: str
    latency_us: float | None
    ci_low_us: float | None
    ci_high_us: float | None
    samples_us: list[float]
    gbps: float | None
    tflops: float | None
    pct_of_limit: float | None
    speedup: float | None
    speedup_ci_low: float | None
    speedup_ci_high: float | None
    verdict: str | None
    grade: str | None
    max_ulp: float | None
    max_abs: float | None
    device: str
    timer: str
    cache: str
    params: dict[str, Any]
    op_digest: str | None
    calls: int | None
    measurements: dict[str, float]


def flat_row(row: dict[str, Any], results: dict[str, Any]) -> Row:
    latency, speedup, accuracy = (row.get(key, {}) for key in ("latency_us", "speedup", "accuracy"))
    return Row(
        id=row["id"],
        op=row["op"],
        mode=row["mode"],
        dtype=row["dtype"],
        shape=tuple(row["shape"]),
        provider=row["provider"],
        status=row["status"],
        message=row.get("message", ""),
        warnings="; ".join(row["warnings"]),
        latency_us=latency.get("median"),
        ci_low_us=latency.get("ci_low"),
        ci_high_us=latency.get("ci_high"),
        samples_us=row.get("samples_us", []),
        gbps=row.get("gbps"),
        tflops=row.get("tflops"),
        pct_of_limit=row.get("pct_of_limit"),
        speedup=speedup.get("value"),
        speedup_ci_low=speedup.get("ci_low"),
        speedup_ci_high=speedup.get("ci_high"),
        verdict=speedup.get("verdict"),
        grade=accuracy.get("grade"),
        max_ulp=float(accuracy["max_ulp"]) if accuracy else None,
        max_abs=float(accuracy["max_abs"]) if accuracy else None,
        device=results["device"]["name"],
        timer=results["settings"]["timer"],
        cache=results["settings"]["cache"],
        params=row["params"],
        op_digest=row.get("op_digest"),
        calls=row.get("calls"),
        measurements={name: float(item["value"]) for name, item in row.get("measurements", {}).items()},
    )
