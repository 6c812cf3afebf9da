"""The settings of a process that change what PyTorch computes, or how quickly."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

# The first part of a key says what kind of setting it is.
Settings = dict[tuple[str, str], Any]
_Switch = tuple[Callable[[], Any], Callable[[Any], Any]]

_COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config", "torch._functorch.config")
_FLAGS = """
    cudnn_enabled cudnn_benchmark cudnn_deterministic mkldnn_enabled mkldnn_deterministic nnpack_enabled
    cublas_allow_fp16_accumulation cublas_allow_fp16_reduced_precision_reduction
    cublas_allow_bf16_reduced_precision_reduction blas_preferred_backend linalg_preferred_backend
    math_sdp_allow_fp16_bf16_reduction sdp_priority_order sm_carveout_experimental
    deterministic_fill_uninitialized_memory float32_matmul_precision cudnn_allow_tf32
"""
# Each level sets the ones below it, and the two older flags above set them too. So the order matters.
_PRECISIONS = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]


def _switches() -> dict[str, _Switch]:
    native: dict[str, Any] = vars(torch._C)
    names = {name: (f"_get_{name}", f"_set_{name}") for name in _FLAGS.split()}
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        names[f"{name}_sdp"] = (f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}")
    found: dict[str, _Switch] = {
        name: (native[getter], functools.partial(_spread, native[setter]))
        for name, (getter, setter) in names.items()
        if getter in native
    }
    for place in _PRECISIONS if "_get_fp32_precision_getter" in native else ():
        found[".".join(place)] = (
            functools.partial(native["_get_fp32_precision_getter"], *place),
            functools.partial(native["_set_fp32_precision_setter"], *place),
        )
    for device in ("cpu", "cuda"):
        found[f"{device}_autocast"] = (
            functools.partial(torch.is_autocast_enabled, device),
            functools.partial(torch.set_autocast_enabled, device),
        )
        found[f"{device}_autocast_dtype"] = (
            functools.partial(torch.get_autocast_dtype, device),
            functools.partial(torch.set_autocast_dtype, device),
        )
    return found | {
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "device": (_default_device, torch.set_default_device),
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "flush_denormal": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        "deterministic": (
            lambda: (
                native["_get_deterministic_algorithms"](),
                native["_get_deterministic_algorithms_warn_only"](),
            ),
            lambda value: native["_set_deterministic_algorithms"](value[0], warn_only=value[1]),
        ),
    }


def _spread(setter: Callable[..., None], value: Any) -> None:
    setter(*value) if isinstance(value, tuple) else setter(value)


def _default_device() -> torch.device | None:
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


_SWITCHES = _switches()


def read(*, with_compiler: bool) -> Settings:
    """The compiler has hundreds of settings, which are too slow to read for every timed sample."""
    settings: Settings = {("environment", name): value for name, value in os.environ.items()}
    for name, (getter, _) in _SWITCHES.items():
        with contextlib.suppress(RuntimeError):  # An older flag raises once a newer one contradicts it.
            settings["torch", name] = getter()
    for module in filter(sys.modules.__contains__, _COMPILER_CONFIGS if with_compiler else ()):
        config = sys.modules[module]
        for name, entry in config._config.items():
            # Reading a deprecated one gives a warning, and an alias is read under its other name.
            if not (getattr(entry, "deprecated", False) or entry.alias):
                value = getattr(config, name, ())
                settings |= (
                    {(module, name): value} if isinstance(value, bool | int | float | str | None) else {}
                )
    return settings


def changes(before: Settings, now: Settings) -> tuple[Settings, Settings]:
    """The old and the new values of the settings that differ, and of all PyTorch's flags if one does.

    Setting one flag can change another, so they are only written together.
    """
    now = now | {key: None for key in before.keys() - now.keys() if key[0] == "environment"}
    old = {key: before[key] if key in before else _initial(key, value) for key, value in now.items()}
    keys = [key for key, value in now.items() if value != old[key]]
    has_flag = any(kind == "torch" for kind, _ in keys)
    flags = [key for key in before if key[0] == "torch"] if has_flag else []
    old |= before
    return {key: old[key] for key in (*flags, *keys)}, {
        key: now[key] for key in (*flags, *keys) if key in now
    }


def _initial(key: tuple[str, str], present: Any) -> Any:
    """What a setting was when it could not be read, as before its module was imported."""
    kind, name = key
    if kind not in _COMPILER_CONFIGS:
        return None if kind == "environment" else present
    entry = sys.modules[kind]._config[name]
    from_environment = (entry.env_value_default, entry.env_value_force)
    return present if any(isinstance(item, bool | str) for item in from_environment) else entry.default


def write(settings: Settings) -> None:
    for (kind, name), value in settings.items():
        if kind == "torch":
            getter, setter = _SWITCHES[name]
            with contextlib.suppress(RuntimeError):
                if getter() == value:
                    continue
            setter(value)
        elif kind != "environment":
            setattr(sys.modules[kind], name, value)
        elif value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
