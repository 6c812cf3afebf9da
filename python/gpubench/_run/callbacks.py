"""Answers the engine's calls, and carries exceptions across it in both directions."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpubench._engine.abi import PACKAGE, Addresses, Callbacks, Status, call_engine
from gpubench._engine.errors import JudgeLost, OpError, OpTooLarge, ProviderError, WrongResultError, require

if TYPE_CHECKING:
    from gpubench._engine.problem import Problem, Solution
    from gpubench._providers.isolation import Turns
    from gpubench._providers.prepared import Prepared
    from gpubench._run.engine_oracle import EngineOracle
    from gpubench._run.freshness import LoadedFiles
    from gpubench._run.judge_process import JudgeProcess
    from gpubench._user_op.op import UserOp

_PACKAGE, _STANDARD_LIBRARY = (str(folder) + os.sep for folder in (PACKAGE, Path(os.__file__).parent))
_TRITON_LACKS_GPU = (
    'Triton found no GPU ("0 active drivers"); run it on one, or set TRITON_INTERPRET=1 to check the kernel '
    "on the CPU, with small --sizes"
)


def _keep_users_frames(report: traceback.TracebackException) -> None:
    """Leaves out the frames of this package and of Python, and those of libraries that call the user's."""

    def is_installed(frame: traceback.FrameSummary) -> bool:
        return not {"site-packages", "dist-packages"}.isdisjoint(Path(frame.filename).parts)

    frames = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((_PACKAGE, "<frozen"))
        and (is_installed(frame) or not frame.filename.startswith(_STANDARD_LIBRARY))
    ]
    report.stack[:] = frames[next((at for at, frame in enumerate(frames) if not is_installed(frame)), 0) :]
    for linked in (report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or ())):
        if linked is not None:
            _keep_users_frames(linked)


def _traceback_text(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    _keep_users_frames(report)
    return "".join(report.format()).strip()


def _failure(error: BaseException) -> tuple[Status, str]:
    if isinstance(error, OpError):
        return Status.OUT_OF_MEMORY if isinstance(error, OpTooLarge) else Status.BAD_INPUT, str(error)
    if "torch" in sys.modules and isinstance(error, sys.modules["torch"].cuda.OutOfMemoryError):
        return Status.OUT_OF_MEMORY, str(error).partition(". GPU ")[0]
    if isinstance(error, NotImplementedError):
        # The dispatcher goes on to list every backend.
        return Status.DECLINED, str(error).partition(" This could be because")[0] or "it is not implemented"
    if isinstance(error, JudgeLost):
        return Status.LOST, str(error)
    if isinstance(error, WrongResultError):
        return Status.WRONG, str(error)
    if isinstance(error, RuntimeError) and str(error).startswith("0 active drivers"):
        return Status.FAILED, _TRITON_LACKS_GPU
    return Status.FAILED, str(error) if isinstance(error, ProviderError) else _traceback_text(error)


def _failure_kind_of(error: BaseException, callback: str) -> str:
    if isinstance(error, ProviderError | WrongResultError):
        return error.failure
    compilers = ("triton.compiler.", "torch._dynamo.", "torch._inductor.")
    if isinstance(error, SyntaxError) or type(error).__module__.startswith(compilers):
        return "compile"
    return {"prepare": "load", "collect": "values"}.get(callback, "crash")


def _from_c(argument: Any) -> Any:
    return argument.decode() if isinstance(argument, bytes) else getattr(argument, "contents", argument)


def describe(source: str, ops: dict[str, UserOp], example: bool = False) -> dict[str, Any]:
    try:
        from gpubench._problem_files.opening import load_and_describe
    except ModuleNotFoundError as error:
        cause = f"a user's op needs PyTorch, and {sys.executable} lacks {error.name}; see --python"
        return {"error": f"{source}: {cause}"}
    return load_and_describe(source, ops, example)


class Interpreter:
    """Python's side of one call of the engine. Its public methods are the callbacks.

    The engine names providers and ops by their sources. Those that exist only in this process are given here.
    """

    def __init__(
        self,
        providers: Mapping[str, Any] | None = None,
        ops: Mapping[str, UserOp] | None = None,
        judge: JudgeProcess | None = None,
        turns: Turns | None = None,
        report_file: Callable[[str], None] = lambda path: None,
    ) -> None:
        self._report_file = report_file
        self._files: LoadedFiles | None = None  # only in a warm worker
        self._providers = providers or {}
        self._ops, self._judge = dict(ops or {}), judge
        self._lazy_turns = turns
        self._oracles: dict[int, EngineOracle] = {}
        self._prepared: dict[int, Prepared] = {}
        self._sources: dict[int, str] = {}  # of the prepared providers
        self._lasting = contextlib.ExitStack()
        self._compiler_is_set = False
        self._escaped: BaseException | None = None
        self._text = self._failure_kind = (
            b""  # kept alive, since the engine reads them after a callback returns
        )

    @property
    def _turns(self) -> Turns:
        """Made on first use, since Turns needs PyTorch and a run of built-in providers does not."""
        if self._lazy_turns is None:
            from gpubench._providers.isolation import Turns

            self._lazy_turns = Turns()
        return self._lazy_turns

    def call(self, export: str, *arguments: object) -> Any:
        """Calls the engine, and raises here whatever interrupted a callback."""
        table = Callbacks(*(field[1](self._answering(field[0])) for field in Callbacks._fields_))
        try:
            with self._lasting, self._catching_escapes():
                return call_engine(export, *arguments, ctypes.byref(table))
        finally:
            if self._escaped is not None:
                if self._lazy_turns:  # Restore the caller's PyTorch settings.
                    with contextlib.suppress(WrongResultError):
                        self._turns.end()
                raise self._escaped from None

    @contextlib.contextmanager
    def _catching_escapes(self) -> Iterator[None]:
        """Ctrl-C can be raised before a callback's first line. ctypes hands that exception to this hook."""
        outer = sys.unraisablehook

        def keep(unraisable: sys.UnraisableHookArgs) -> None:
            if "ctypes callback" in (unraisable.err_msg or ""):
                self._escaped = self._escaped or unraisable.exc_value
            else:
                outer(unraisable)

        sys.unraisablehook = keep
        try:
            yield
        finally:
            sys.unraisablehook = outer

    def _answering(self, name: str) -> Callable[..., None]:
        method = getattr(self, name)
        # Only a signal's handler can raise in a poll, and that is no provider's failure.
        failures: tuple[type[BaseException], ...] = () if name == "poll" else (Exception, SystemExit)

        def answer(*arguments: Any) -> None:
            *given, reply = arguments
            if self._escaped is not None and name != "release":
                return
            try:
                result = method(*map(_from_c, given))
                status, text = Status.OK, "null" if result is None else json.dumps(result)
            except failures as error:
                status, text = _failure(error)
                self._failure_kind = reply.contents.failure = _failure_kind_of(error, name).encode()
            self._text = text.encode(errors="replace")
            reply.contents.text = self._text
            reply.contents.status = status

        return answer

    def warm_up(self) -> bool:
        """Does once what each forked worker would repeat. None of it may start CUDA."""
        try:
            from gpubench._run.freshness import LoadedFiles
        except ImportError:  # Without PyTorch, no user's Python is run.
            return False
        for name in ("_run.engine_oracle", "_providers.kinds", "_providers.prepared", "_providers.isolation"):
            importlib.import_module(f"gpubench.{name}")
        with contextlib.suppress(Exception):  # A provider that needs Triton says what is wrong with it.
            importlib.import_module("triton.runtime.cache").triton_key()  # It hashes the whole compiler.
        self._files = LoadedFiles(self._report_file)
        gc.freeze()  # Each collection would otherwise go through all of PyTorch.
        if self._judge:
            self._judge.keep_warm(self._report_file)
        return self._judge is not None

    def forget_providers(self) -> bool:
        if self._judge:
            self._judge.disconnect()
        if self._files is None:
            return True
        self._turns.forget(self._files.holds)
        return self._files.forget_providers()

    def _loading_op(self, source: str) -> contextlib.AbstractContextManager[None]:
        return (
            self._files.holding(is_new_op=source not in self._ops)
            if self._files
            else contextlib.nullcontext()
        )

    def describe_op(self, source: str) -> dict[str, Any]:
        with self._loading_op(source):
            return describe(source, self._ops)

    def open_oracle(self, handle: int, source: str, request: str) -> dict[str, Any]:
        from gpubench._run.engine_oracle import EngineOracle

        self._turns.note_own_work()
        if source not in self._ops:  # It was described as a member of its folder.
            self.describe_op(source)
        with self._loading_op(source):
            oracle = EngineOracle(self._ops[source], source, json.loads(request), self._judge)
        self._oracles[handle] = oracle
        self._turns.note_own_work(oracle.problem.users_classes)
        return oracle.describe()

    def _oracle(self, handle: int) -> EngineOracle:
        """Ends any provider's turn, since the oracle is about to run, and perhaps the op's code with it."""
        oracle = self._oracles[handle]
        self._turns.end() if oracle.is_remote else self._turns.note_own_work()
        return oracle

    def choose_inputs(self, handle: int, name: str) -> bool:
        return self._oracle(handle).choose_inputs(name)

    def fill(self, handle: int, addresses: Addresses) -> None:
        self._oracles[handle].fill(addresses)

    def changed_elements(self, handle: int, addresses: Addresses, index: int) -> int:
        return self._oracles[handle].changed_elements(addresses, index)

    def observe(self, handle: int, addresses: Addresses, launch: int) -> None:
        self._oracle(handle).observe(addresses, launch)

    def grade(self, handle: int, addresses: Addresses) -> list[dict[str, Any]]:
        return self._oracle(handle).grade(addresses)

    def resolution(self, handle: int) -> dict[str, Any]:
        return self._oracle(handle).resolution()

    def row_axes(self, handle: int) -> dict[str, list[int | None]]:
        return self._oracle(handle).row_axes()

    def _solved(self, source: str, request: dict[str, Any]) -> tuple[Solution, Problem]:
        from gpubench._problem_files.opening import open_provider
        from gpubench._providers.families import builtin_problem
        from gpubench._providers.functions import find_function, solve_with

        # A hard case is opened while its case is still open, so the last oracle is the one in use.
        oracle = next(reversed(self._oracles.values()), None)
        problem = oracle.problem.as_requested(request) if oracle else builtin_problem(request)
        if request["keywords"]:
            function = self._providers[source] if source in self._providers else find_function(source)
            return solve_with(function, problem, request["keywords"]), problem
        return open_provider(self._providers.get(source, source), problem), problem

    def most_shares(self, source: str, request: str) -> int:
        from gpubench._run.ahead import most_shares

        self._turns.note_own_work()
        return most_shares(source, json.loads(request))

    def compile_ahead(self, source: str, request: str) -> bool:
        from gpubench._run.ahead import compile_ahead

        asked = json.loads(request)
        return compile_ahead(source, asked, lambda: self._solved(source, asked))

    def prepare(self, handle: int, source: str, request: str) -> dict[str, Any]:
        require("torch", "torch")
        from gpubench._providers.prepared import Prepared
        from gpubench._providers.pytorch import compiling_every_shape

        with self._turns.of(source):
            solution, problem = self._solved(source, json.loads(request))
        # Importing the compiler takes seconds, so it is configured only once something has imported it.
        if "torch._dynamo" in sys.modules and not self._compiler_is_set:
            self._compiler_is_set = True
            self._lasting.enter_context(compiling_every_shape())
        self._prepared[handle], self._sources[handle] = Prepared(problem, solution), source
        traits = ("dependent_launch", "in_place", "defines_kernels", "assumption")
        return {name: getattr(solution, name) for name in traits}

    def _in_turn(self, handle: int, *, may_compile: bool = False) -> Prepared:
        self._turns.begin(self._sources[handle], may_compile=may_compile)
        return self._prepared[handle]

    def turn(self, handle: int, begins: int) -> None:
        if begins:
            self._in_turn(handle)
        else:
            self._prepared[handle].stop_poisoning()
            self._turns.end()

    def poison_free_memory(self, handle: int) -> None:
        self._in_turn(handle, may_compile=True).poison_free_memory()

    def needs_restoring(self, handle: int) -> bool:
        return self._prepared[handle].needs_restoring

    def restore(self, handle: int, addresses: Addresses) -> None:
        self._prepared[handle].restore(addresses)

    def bind(self, handle: int, addresses: Addresses) -> None:
        self._in_turn(handle).bind(addresses)

    def launch(self, handle: int, addresses: Addresses) -> None:
        self._in_turn(handle).launch(addresses)

    def collect(self, handle: int) -> None:
        self._turns.end()
        self._prepared[handle].collect()

    def details(self, handle: int) -> dict[str, str]:
        return self._prepared[handle].details()

    def first_result(self, handle: int, addresses: Addresses) -> dict[str, int]:
        return self._prepared[handle].first_result(addresses)

    def memory_use(self, handle: int, addresses: Addresses) -> dict[str, int]:
        return self._in_turn(handle).memory_use(addresses)

    def release(self, handle: int) -> None:
        held = bool(self._oracles or self._prepared)
        if oracle := self._oracles.pop(handle, None):
            oracle.close()
        del oracle
        self._prepared.pop(handle, None)
        self._sources.pop(handle, None)
        if not held:
            return
        # The next case may need the memory, and so may the next provider of a huge case.
        from gpubench._engine.tensors import has_large_cache

        if not (self._oracles or self._prepared) or has_large_cache():
            sys.modules["torch"].cuda.empty_cache()

    def poll(self) -> None:
        """Entering Python is enough for it to run the handlers of signals."""
