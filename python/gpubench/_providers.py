"""Answers the engine's requests for Python providers."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpubench._case import Case, Solution, require
from gpubench._engine import Call, PythonHook, Verb
from gpubench._functions import find_function, solve_with
from gpubench._replies import Replies

if TYPE_CHECKING:
    from gpubench._prepared import Prepared

_ADAPTERS = {
    "torch": "eager",
    "torch_compile": "compiled",
    "triton": "triton_kernels",
    "flashinfer": "flashinfer_kernels",
    "flashinfer_pdl": "flashinfer_kernels",
    "liger": "liger_kernels",
}


@contextlib.contextmanager
def _compiling_every_shape() -> Iterator[None]:
    """After a few recompilations torch.compile would fall back to eager, and say nothing."""
    config = importlib.import_module("torch._dynamo.config")
    # A donated buffer would forbid a second backward pass through one graph.
    with (
        config.patch(cache_size_limit=1 << 30, accumulated_cache_size_limit=1 << 30, suppress_errors=False),
        importlib.import_module("torch._functorch.config").patch(donated_buffer=False),
        importlib.import_module("gpubench.adapters._autotuning").steady_inductor(),
    ):
        yield


class Providers(contextlib.ExitStack):
    """Enter it for as long as the engine may call `hook`."""

    def __init__(self, callables: Mapping[str, Callable[..., Any]] | None = None) -> None:
        super().__init__()
        self.replies = Replies()
        self.hook = PythonHook(self._handle)
        self._callables = callables or {}
        self._prepared: dict[int, Prepared] = {}
        self._guarding_compiler = False

    def _handle(self, verb: int, key: int, source: bytes | None, call: Any, result: Any) -> None:
        def work() -> str | None:
            if verb == Verb.PREPARE and source:
                return self._prepare(key, source.decode(), call.contents)
            if verb == Verb.DETAILS:
                return "\n".join(
                    f"{name}={text}" for name, text in self._prepared[key].solution.details().items()
                )
            if verb == Verb.RELEASE:
                self._release(key)
            elif verb != Verb.POLL:
                getattr(self._prepared[key], Verb(verb).name.lower())(call.contents)
            return None

        self.replies.answer(result.contents, work)

    def _solve(self, source: str, case: Case) -> Solution:
        if source not in _ADAPTERS:
            return solve_with(self._callables.get(source) or find_function(source), case)
        adapter = importlib.import_module(f"gpubench.adapters.{_ADAPTERS[source]}")
        solution: Solution = adapter.solve(case, True) if source.endswith("_pdl") else adapter.solve(case)
        return solution

    def _prepare(self, key: int, source: str, call: Call) -> str | None:
        case = Case.of(call)
        torch = require("torch", "torch")
        if case.on_gpu and not torch.cuda.is_available():
            raise NotImplementedError(
                "this PyTorch has no CUDA; install a CUDA build, or name another with --python"
            )
        solution = self._solve(source, case)
        # Importing the compiler takes seconds, so it is configured only once something has imported it.
        if "torch._dynamo" in sys.modules and not self._guarding_compiler:
            self._guarding_compiler = True
            self.enter_context(_compiling_every_shape())
        self._prepared[key] = importlib.import_module("gpubench._prepared").Prepared(case, solution)
        return "dependent" if solution.dependent_launch else None

    def _release(self, key: int) -> None:
        del self._prepared[key]
        if not self._prepared:
            sys.modules["torch"].cuda.empty_cache()  # the next case may need the memory
