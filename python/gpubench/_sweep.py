"""A sweep in this process."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpubench._engine import ask
from gpubench._providers import Providers
from gpubench._rows import Row, rows_of

Provider = str | Callable[..., Any]


def run(
    providers: Mapping[str, Provider] | Sequence[Provider] | Provider | None = None, **options: Any
) -> list[Row]:
    """Checks and times a sweep, and returns rows that `pandas.DataFrame` takes as they are.

    A provider is a callable, or anything that `--providers` takes; a mapping gives them labels. The options
    are the command's flags: `run(["fused", mine], op="silu_and_mul", sizes=[4096], row_pad=3)`.
    It runs in this process, so a provider that crashes takes the process with it.
    """
    if isinstance(providers, Mapping):
        labelled = list(providers.items())
    else:
        listed = [providers] if isinstance(providers, str) or callable(providers) else providers or []
        labelled = [
            ("" if isinstance(p, str) else getattr(p, "__name__", type(p).__name__), p) for p in listed
        ]
    callables: dict[str, Callable[..., Any]] = {}
    entries = []
    for label, provider in labelled:
        source = provider if isinstance(provider, str) else f"callable:{len(callables)}"
        if not isinstance(provider, str):
            callables[source] = provider
        entries.append(f"{label}={source}" if label else source)
    spec = {
        name: value for name, value in (options | {"providers": entries or None}).items() if value is not None
    }
    with Providers(callables) as answering:
        text = ask("gpubench_run_spec", json.dumps(spec, default=str), answering.hook)
    answering.replies.raise_interruption()
    return rows_of(text)
