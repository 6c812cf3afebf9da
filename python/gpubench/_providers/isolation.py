"""Python providers take turns in one interpreter. The settings and patches of each end with its turn."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, ClassVar

import torch
from torch._C._dynamo.guards import dict_version

from gpubench._engine.errors import WrongResultError
from gpubench._user_op.errors import is_installed
from gpubench._user_op.loading import private_imports, siblings_of

# The first part of a key says what kind of setting it is.
Settings = dict[tuple[str, str], Any]
_Accessors = tuple[Callable[[], Any], Callable[[Any], Any]]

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


def _torch_accessors() -> dict[str, _Accessors]:
    native: dict[str, Any] = vars(torch._C)
    names = {name: (f"_get_{name}", f"_set_{name}") for name in _FLAGS.split()}
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        names[f"{name}_sdp"] = (f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}")
    found: dict[str, _Accessors] = {
        name: (native[getter], functools.partial(_call_setter, native[setter]))
        for name, (getter, setter) in names.items()
        if getter in native
    }
    for place in _PRECISIONS:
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


def _call_setter(setter: Callable[..., None], value: Any) -> None:
    setter(*value) if isinstance(value, tuple) else setter(value)


def _default_device() -> torch.device | None:
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


_TORCH_ACCESSORS = _torch_accessors()


def _read_settings(*, with_compiler: bool) -> Settings:
    """torch.compile has hundreds of settings, which are too slow to read for every timed sample."""
    settings: Settings = {("environment", name): value for name, value in os.environ.items()}
    for name, (getter, _) in _TORCH_ACCESSORS.items():
        with contextlib.suppress(RuntimeError):  # An older flag raises once a newer one contradicts it.
            settings["torch", name] = getter()
    for module in filter(sys.modules.__contains__, _COMPILER_CONFIGS if with_compiler else ()):
        config = sys.modules[module]
        for name, entry in config._config.items():
            # Reading a deprecated one gives a warning, and an alias is read under its other name.
            if not (getattr(entry, "deprecated", False) or entry.alias):
                value = getattr(config, name, ())
                if isinstance(value, bool | int | float | str | None):
                    settings[module, name] = value
    return settings


def _changed_settings(before: Settings, now: Settings) -> tuple[Settings, Settings]:
    """The old and the new values of the settings that differ, and of all PyTorch's flags if one does.

    Setting one flag can change another, so they are only written together.
    """
    now = now | {key: None for key in before.keys() - now.keys() if key[0] == "environment"}
    old = {key: before[key] if key in before else _initial(key, value) for key, value in now.items()}
    keys = [key for key, value in now.items() if value != old[key]]
    has_flag = any(kind == "torch" for kind, _ in keys)
    flags = [key for key in before if key[0] == "torch"] if has_flag else []
    old |= before
    keys = [*flags, *keys]
    return {key: old[key] for key in keys}, {key: now[key] for key in keys if key in now}


def _initial(key: tuple[str, str], present: Any) -> Any:
    """What a setting was when it could not be read, as before its module was imported."""
    kind, name = key
    if kind not in _COMPILER_CONFIGS:
        return None if kind == "environment" else present
    entry = sys.modules[kind]._config[name]
    from_environment = (entry.env_value_default, entry.env_value_force)
    return present if any(isinstance(item, bool | str) for item in from_environment) else entry.default


def _write_settings(settings: Settings) -> None:
    for (kind, name), value in settings.items():
        if kind == "torch":
            getter, setter = _TORCH_ACCESSORS[name]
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


# These modules are watched with the classes that they define, and so are those below the packages.
_MODULES = """
    math torch torch._C torch._C._nn torch._tensor torch._VF torch._ops torch.functional torch.nn
    torch.nn.functional torch.nn.init torch.nn.utils.stateless torch.func torch.linalg torch.special torch.fft
    torch.cuda torch.cuda.streams torch.autograd torch.autograd.function torch.compiler triton
    triton.runtime.jit triton.runtime.autotuner
"""
_PACKAGES = ("torch.nn.modules.", "gpubench.")
_COMPUTING_KEYS = ("CPU", "CUDA", "Autograd", "Composite")
_COMPUTE_NOTHING = ("torch.serialization", "torch._tensor_str", "torch.random", "torch.cuda.memory")
_ABSENT: Any = object()


@dataclass(frozen=True)
class Patch:
    owner: Any  # a module or a class
    name: str
    old: Any
    new: Any
    is_harmless: bool  # An installed package made it, as torch.compile does, or it changes no computation.

    def __str__(self) -> str:
        module = "" if isinstance(self.owner, ModuleType) else f"{self.owner.__module__}."
        return f"{module.replace('gpubench_file', 'problem')}{self.owner.__name__}.{self.name}"

    def apply(self) -> None:
        if self.new is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.new)

    def undo(self) -> None:
        Patch(self.owner, self.name, self.new, self.old, self.is_harmless).apply()


@functools.lru_cache(maxsize=1)
def _watched_modules(_version_of_sys_modules: int) -> list[ModuleType]:
    names = [*_MODULES.split(), *(name for name in list(sys.modules) if name.startswith(_PACKAGES))]
    return [sys.modules[name] for name in names if name in sys.modules]


class Namespaces:
    """A snapshot of the functions that references and baselines call."""

    _latest: ClassVar[Namespaces | None] = None

    @staticmethod
    def now(users_classes: tuple[type, ...]) -> Namespaces:
        """Comparing the latest snapshot takes a fraction of the time that a new one does."""
        modules, latest = _watched_modules(dict_version(sys.modules)), Namespaces._latest
        if latest and latest._made_for == (modules, users_classes) and not any(latest._changed()):
            return latest
        Namespaces._latest = Namespaces(modules, users_classes)
        return Namespaces._latest

    def __init__(self, modules: list[ModuleType], users_classes: tuple[type, ...]) -> None:
        self._made_for = modules, users_classes
        classes = [
            item
            for module in modules
            for item in vars(module).values()
            if issubclass(type(item), type) and item.__module__ == module.__name__
        ]
        # No tensor is of a type such as torch.FloatTensor, and each holds a copy of all Tensor's methods.
        classes = [item for item in classes if type(item) is not type(torch.FloatTensor)]
        owners = {id(owner): owner for owner in (*modules, *classes, *users_classes, torch.ops.aten)}
        # A class shows only a proxy of its dict.
        views = map(vars, owners.values())
        self._dicts = [view if isinstance(view, dict) else gc.get_referents(view)[0] for view in views]
        self._versions = list(map(dict_version, self._dicts))
        self._snapshots = [(owner, vars(owner).copy()) for owner in owners.values()]

    def _changed(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """This runs for each sample, so it compares only the dicts that have been written to."""
        for index, version in enumerate(map(dict_version, self._dicts)):
            if version == self._versions[index]:
                continue
            with contextlib.suppress(Exception):  # Values that are not the same object may not compare.
                if self._dicts[index] == self._snapshots[index][1]:
                    self._versions[index] = version
                    continue
            yield self._snapshots[index]

    def patches(self) -> Iterator[Patch]:
        for owner, snapshot in self._changed():
            now = vars(owner)
            for name in now.keys() | snapshot.keys():
                old, new = snapshot.get(name, _ABSENT), now.get(name, _ABSENT)
                if new is old:
                    continue
                hidden = _inherited(owner, name) if old is _ABSENT else old
                if callable(hidden) or hasattr(hidden, "__get__") or isinstance(hidden, ModuleType):
                    is_harmless = getattr(hidden, "__module__", None) in _COMPUTE_NOTHING
                    is_harmless = is_harmless or (_is_library_function(new) and not self._holds(new))
                    yield Patch(owner, name, old, new, is_harmless)
                elif new is _ABSENT:
                    del snapshot[name]
                else:
                    snapshot[name] = new

    def _holds(self, value: object) -> bool:
        return any(item is value for _, snapshot in self._snapshots for item in snapshot.values())


def _inherited(owner: Any, name: str) -> Any:
    if owner is torch._VF:  # Its __getattr__ forwards to `vf`.
        return getattr(owner.vf, name, None)
    bases = () if name.startswith("__") and name in vars(type) else getattr(owner, "__mro__", ())[1:]
    return next((vars(base)[name] for base in bases if name in vars(base)), None)


def _is_library_function(value: Any, depth: int = 3) -> bool:
    """Whether it is a function of an installed package, which wraps none of the user's."""
    value = getattr(value, "__func__", value)
    if not isinstance(value, FunctionType) or not is_installed(value.__code__.co_filename):
        return False
    wrapped = [item for item in gc.get_referents(*value.__closure__ or ()) if isinstance(item, FunctionType)]
    return not depth or all(_is_library_function(item, depth - 1) for item in wrapped)


@functools.lru_cache(maxsize=1)
def _replaced_operators(registrations: frozenset[str]) -> list[str]:
    """There are thousands of registrations, which seldom change between turns."""
    kernels = (key.split("/") for key in registrations if key.startswith("aten/"))
    return [name for _, name, key in kernels if key.startswith(_COMPUTING_KEYS)]


def interceptors() -> set[str]:
    """The hooks, kernels, modes and threads that can affect PyTorch's calls, described for a message."""
    tables = vars(torch.nn.modules.module).items()
    hooks = [name for name, item in tables if name.startswith("_global_") and isinstance(item, dict) and item]
    replaced = _replaced_operators(frozenset(torch.library._impls))
    modes = [
        *torch.overrides._get_current_function_mode_stack(),
        *torch.utils._python_dispatch._get_current_dispatch_mode_stack(),
    ]
    return {
        *(f"a {name[8:-1]} on every module" for name in hooks),
        *(f"a kernel of its own for aten::{name}" for name in replaced),
        *(f"the mode {type(mode).__name__}" for mode in modes),
        *(["a tracing function"] if sys.gettrace() or sys.getprofile() else []),
        *(f"the thread {thread.name}" for thread in threading.enumerate() if _runs_users_code(thread)),
    }


def _runs_users_code(thread: threading.Thread) -> bool:
    if thread is threading.current_thread():
        return False
    frames = traceback.walk_stack(frame) if (frame := sys._current_frames().get(thread.ident or 0)) else ()
    codes = [item.f_code for item, _ in frames]
    if code := getattr(getattr(thread, "function", None), "__code__", None):  # A Timer has yet to call it.
        codes.append(code)
    return any(not code.co_filename.startswith("<") and not is_installed(code.co_filename) for code in codes)


@contextlib.contextmanager
def watching_searches(searches: list[str]) -> Iterator[None]:
    """Notes a user's calls of the functions that list the process's objects, where an answer may be."""
    originals = {name: getattr(gc, name) for name in ("get_objects", "get_referrers")}

    def search(name: str, *arguments: Any, **keywords: Any) -> Any:
        if not is_installed(sys._getframe(1).f_code.co_filename):
            searches.append(f"gc.{name}")
        return originals[name](*arguments, **keywords)

    vars(gc).update({name: functools.partial(search, name) for name in originals})
    try:
        yield
    finally:
        vars(gc).update(originals)


@dataclass
class _ProviderState:
    settings: Settings = field(default_factory=dict)
    patches: list[Patch] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # kept, since a file's top-level code runs only once
    folders: list[str] = field(default_factory=list)  # that it imports from


class Turns:
    def __init__(self) -> None:
        self._states: dict[str, _ProviderState] = {}
        self._users_classes: tuple[type, ...] = ()
        self._source: str | None = None
        self._is_stale, self._may_compile = True, False
        self._watching = contextlib.ExitStack()
        self._searches: list[str] = []

    def note_own_work(self, users_classes: tuple[type, ...] | None = None) -> None:
        """Ends any turn, since gpubench is about to run the op's code or to change settings itself."""
        self.end()
        self._is_stale = True
        self._users_classes = self._users_classes if users_classes is None else users_classes

    @contextlib.contextmanager
    def of(self, source: str) -> Iterator[None]:
        """One whole turn, after which gpubench goes on with its own work."""
        self.begin(source, may_compile=True)
        try:
            yield
        finally:
            self.note_own_work()

    def begin(self, source: str, *, may_compile: bool = False) -> None:
        if source != self._source:
            self.end()
            if self._is_stale:
                self._settings = _read_settings(with_compiler=True)
                self._namespaces, self._interceptors = Namespaces.now(self._users_classes), interceptors()
            self._source, self._is_stale = source, False
            state = self._state_of(source)
            _write_settings(state.settings)
            for patch in state.patches:
                patch.apply()
            self._may_compile = bool(state.settings)
            self._watching.enter_context(watching_searches(self._searches))
            self._folders = list(state.folders)
            self._watching.enter_context(private_imports(self._folders))
            # A function may import a module beside its file only when it is called.
            self._watching.enter_context(
                siblings_of(source.rpartition(":")[0] or source, before_libraries=False)
            )
        self._may_compile |= may_compile

    def end(self) -> None:
        """Raises WrongResultError if the provider has tampered with what others run."""
        source, self._source = self._source, None
        if source is None:
            return
        self._watching.close()
        old, new = _changed_settings(self._settings, _read_settings(with_compiler=self._may_compile))
        _write_settings(old)  # This comes first, since the default dtype brings a `torch.Storage` of its own.
        patches = list(self._namespaces.patches())
        for patch in patches:
            patch.undo()
        harm = "which would change the results or the times of other providers"
        faults = [
            *self._state_of(source).faults[:1],
            *(f"it replaced {patch}, {harm}" for patch in patches if not patch.is_harmless),
            *(f"it left {what}, {harm}" for what in sorted(interceptors() - self._interceptors)),
            *(f"it searched gpubench's memory with {name}" for name in self._searches),
        ]
        harmless = [patch for patch in patches if patch.is_harmless]
        self._states[source] = _ProviderState(new, harmless, faults, self._folders)
        self._states.setdefault(_file_of(source), self._states[source])
        if faults:
            self._is_stale = True
            self._searches.clear()
            raise WrongResultError(faults[0], "tampering")

    def forget(self, is_still_loaded: Callable[[str], bool]) -> None:
        """Drops the settings of the files and modules that will be run again."""
        self.note_own_work()
        self._states = {
            source: state
            for source, state in self._states.items()
            if source.isidentifier() or is_still_loaded(source.rpartition(":")[0] or source)
        }

    def _state_of(self, source: str) -> _ProviderState:
        """A file is run only once, in the turn of the first of its functions."""
        return self._states.get(source) or self._states.get(_file_of(source)) or _ProviderState()


def _file_of(source: str) -> str:
    place = source.rpartition(":")[0]
    return source if place in ("", "callable") else place + ":"
