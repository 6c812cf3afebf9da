"""The rows that the package's functions return: the engine's results, flattened for pandas."""

from __future__ import annotations

from typing import Any, TypedDict


class Finding(TypedDict):
    """One reason why a row takes as long as it does. `cost_us` estimates what removing it would save."""

    cause: str
    cost_us: float | None
    evidence: str
    advice: str


class Row(TypedDict):
    """One provider on one case. What was not measured is None.

    Unless `context` is "none", `latency_us` is the time that the provider adds between two GEMMs.
    """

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
    findings: list[Finding]
    explained_with: list[str]
    explained_without: dict[str, str]
    context: str
    context_us: float | None
    control_us: float | None
    alone_us: float | None
    failure: str | None
    relative_error: float | None
    resolution: float | None
    conclusive: bool | None
    doubt: str  # why it is not conclusive
    properties: dict[str, bool]
    kernels: list[str]
    details: dict[str, str]
    tuned: dict[str, Any] | None  # a winner's `settings` and `autotune`, as in the results' `tuned`


def _context_name(settings: dict[str, Any]) -> str:
    context = settings.get("context", "none")
    return "none" if context == "none" else f"{context}:{settings['hidden']}"


def _finding(item: dict[str, Any]) -> Finding:
    return Finding(
        cause=item["cause"], cost_us=item.get("cost_us"), evidence=item["evidence"], advice=item["advice"]
    )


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
        findings=[_finding(item) for item in row.get("findings", [])],
        explained_with=row.get("explained_with", []),
        explained_without=row.get("explained_without", {}),
        context=_context_name(results["settings"]),
        context_us=row.get("context_us"),
        control_us=row.get("control_us", {}).get("median"),
        alone_us=row.get("alone_us"),
        failure=row.get("failure"),
        relative_error=float(accuracy["relative_error"]) if "relative_error" in accuracy else None,
        resolution=float(accuracy["resolution"]) if "resolution" in accuracy else None,
        conclusive=accuracy.get("conclusive"),
        doubt=accuracy.get("doubt", ""),
        properties=row.get("properties", {}),
        kernels=row.get("kernels", []),
        details=row.get("details", {}),
        tuned=row.get("tuned"),
    )
