"""The process that runs a user's reference and keeps its truth. No provider's code is ever loaded there.

It descends from the worker's process as that was before it loaded any provider or started CUDA, and outlives
the workers that are forked there. For each case it shares one buffer with a worker, which owns it: the judge
puts the inputs there, and the worker a provider's outputs.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
import mmap
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any

import torch
from torch import Tensor

from gpubench._engine.abi import end_with_parent
from gpubench._engine.errors import JudgeLost, OpError, OpTooLarge, WrongResultError
from gpubench._engine.tensors import Spec, bits_of, bytes_of, return_idle_memory, span, view_of
from gpubench._problem_files.opening import load_and_describe
from gpubench._run.freshness import LoadedFiles
from gpubench._user_op.grading import Report
from gpubench._user_op.instance import Instance, Outline, Point
from gpubench._user_op.op import UserOp

_ALIGNMENT = 512
_CLOSE_ON_EXEC = 1
_CUDA_OUT_OF_MEMORY, _LAZY_PEER_ACCESS = 2, 1
# A warm judge keeps the truth of this many cases, in this fraction of the memory that was free at first.
_MOST_KEPT_CASES, _KEPT_FRACTION = 64, 1 / 4
_MOST_OPS = 100  # Their modules stay, so it then gives way to a new judge.
_STALE_STATUS = 75


class NoJudgeProcess(Exception):
    """The card takes no second process, as in its exclusive mode, or cannot share memory with one."""


class _IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def _driver(device: torch.device, name: str, *arguments: object) -> None:
    torch.cuda.set_device(device)
    torch.cuda.synchronize()  # That makes PyTorch's context the thread's.
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    if status == _CUDA_OUT_OF_MEMORY:
        raise OpTooLarge("the copy of its tensors for the judge is too large for memory")
    if status:
        raise NoJudgeProcess(f"{name} gave the error {status}")


class _SharedTensors:
    """The inputs and graded tensors in shared memory. Without a `token` it allocates; with one it maps."""

    def __init__(self, outline: Outline, device: torch.device, token: Any = None) -> None:
        graded = [
            Spec.contiguous(spec.name, torch.empty(spec.shape, dtype=spec.dtype, device="meta"))
            for spec in outline.graded
        ]
        specs = [*outline.inputs, *graded]
        sizes = [
            (span(spec.shape, spec.strides) * spec.dtype.itemsize // _ALIGNMENT + 1) * _ALIGNMENT
            for spec in specs
        ]
        *starts, size = itertools.accumulate(sizes, initial=0)
        self.close: Callable[[], None]
        address = self._on_gpu(device, size, token) if device.type == "cuda" else self._on_host(size, token)
        views = [view_of(address + start, spec, device) for start, spec in zip(starts, specs, strict=True)]
        self.inputs, self.graded = views[: len(outline.inputs)], views[len(outline.inputs) :]
        words = [*starts, size][len(self.inputs)] // 8
        self.words_of_inputs = view_of(address, Spec("", torch.int64, (words,), (1,)), device)

    def _on_host(self, size: int, token: str | None) -> int:
        # Python has no memfd_create of its own if it was built against an old C library, as conda's is.
        memfd_create = ctypes.CDLL(None).memfd_create
        file = os.open(token, os.O_RDWR) if token else memfd_create(b"tensors", _CLOSE_ON_EXEC)
        os.ftruncate(file, size)
        self._mapping = mmap.mmap(file, size)
        self.token: Any = f"/proc/{os.getpid()}/fd/{file}"
        self.close = lambda: os.close(file)
        return ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

    def _on_gpu(self, device: torch.device, size: int, token: bytes | None) -> int:
        address, handle = ctypes.c_uint64(), _IpcHandle.from_buffer_copy(token or bytes(64))
        if token:
            _driver(device, "cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, _LAZY_PEER_ACCESS)
        else:
            _driver(device, "cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
            _driver(device, "cuIpcGetMemHandle", ctypes.byref(handle), address)
        self.token = bytes(handle)
        self.close = lambda: _driver(device, "cuIpcCloseMemHandle" if token else "cuMemFree_v2", address)
        return address.value


class _Case:
    """The judge's side of a case. Its public methods answer those of RemoteInstance."""

    def __init__(self, instance: Instance, device: torch.device) -> None:
        self._instance, self._device = instance, device
        self._shared: _SharedTensors | None = None

    def share(self, token: Any) -> None:
        self._shared = _SharedTensors(self._instance.outline, self._device, token)
        self._publish()

    def _publish(self) -> None:
        assert self._shared
        for shared, own in zip(self._shared.inputs, self._instance.values, strict=True):
            bytes_of(shared).copy_(bytes_of(own))
        self._checksum = int(self._shared.words_of_inputs.sum())

    def choose(self, input_set: str) -> bool:
        if applies := self._instance.choose(input_set):
            self._publish()
        return applies

    def observe(self, launch: int) -> None:
        assert self._shared
        self._instance.observe(self._shared.graded, launch)

    def grade(self, needed: str) -> Report:
        assert self._shared
        if int(self._shared.words_of_inputs.sum()) != self._checksum:
            self._publish()
            raise WrongResultError("it changed the inputs that other providers are given", "tampering")
        return self._instance.grade(self._shared.graded, needed)

    def resolution(self) -> tuple[float, str]:
        return self._instance.resolution()

    def row_axes(self) -> dict[str, list[int | None]]:
        self.choose("given")
        return self._instance.row_axes()

    def close(self) -> None:
        if self._shared:
            self._shared.close()


class _Judge:
    """Serves one connection after another. A warm one keeps its ops and their truths between them."""

    def __init__(self) -> None:
        self._ops: dict[str, UserOp] = {}
        self._cases: dict[int, _Case] = {}
        self._files: LoadedFiles | None = None
        self._new_files: list[str] = []
        self._kept: dict[str, tuple[Instance, int]] = {}  # with their bytes, the longest unused first
        self._room = 0

    def serve(self, door: socket.socket) -> None:
        """Returns at a connection that needs a new judge."""
        torch.cuda.is_available()  # Load the CUDA driver now, in parallel with the worker.
        while True:
            mode, (descriptor,), *_ = socket.recv_fds(door, 16, 1)
            with Connection(descriptor) as connection:
                if self._files and (len(self._ops) > _MOST_OPS or self._files.is_stale()):
                    return
                if mode == b"warm" and not self._files:
                    self._files = LoadedFiles(self._new_files.append, holds_all=True)
                    gc.freeze()
                with contextlib.suppress(EOFError, OSError):  # The worker has gone.
                    connection.send((None, []))
                    while True:
                        connection.send((self._answer(*connection.recv()), self._new_files))
                        self._new_files.clear()
            while self._cases:
                self._cases.popitem()[1].close()

    def _answer(self, method: str, number: int, arguments: tuple[Any, ...]) -> object:
        result: object
        try:
            if method == "open":
                self._cases[number] = _Case(self._open(*arguments), arguments[1].device)
                result = self._cases[number]._instance.outline
            else:
                case = self._cases.pop(number) if method == "close" else self._cases[number]
                result = getattr(case, method)(*arguments)
                del case
        except (OpError, NoJudgeProcess, NotImplementedError, WrongResultError) as error:
            result = error.with_traceback(None)
        except torch.cuda.OutOfMemoryError as error:
            result = OpTooLarge(str(error).partition(". GPU ")[0])
        except Exception:
            result = RuntimeError(traceback.format_exc())
        if isinstance(result, OpTooLarge | RuntimeError) and not isinstance(result, NotImplementedError):
            self._kept.clear()  # A truth may be half made.
        if torch.cuda.is_initialized() and not isinstance(result, NoJudgeProcess):
            try:
                torch.cuda.synchronize()
                return_idle_memory(only_if_short=method not in ("open", "close") and arguments != ("given",))
            except RuntimeError as error:  # A fault has ruined the context.
                result = JudgeLost(str(result if isinstance(result, OpError) else error).partition("\n")[0])
        sys.stdout.flush()
        return result

    def _open(self, source: str, point: Point) -> Instance:
        if point.device.type == "cuda":
            try:
                torch.cuda.set_device(point.device)
                torch.cuda.synchronize()
            except RuntimeError as error:
                raise NoJudgeProcess(str(error).partition("\n")[0]) from None
        if error_text := load_and_describe(source, self._ops).get("error"):
            raise OpError(error_text)
        if not self._files:
            return self._ops[source].instance(point)
        self._room = self._room or int(point.free_bytes * _KEPT_FRACTION)
        key = repr((source, replace(point, free_bytes=0)))
        instance, size = self._kept.pop(key) if key in self._kept else self._make(self._ops[source], point)
        if size is not None:
            self._kept[key] = instance, size
            while len(self._kept) > _MOST_KEPT_CASES or self._kept_bytes() > self._room:
                del self._kept[next(iter(self._kept))]
        instance.choose("given")
        return instance

    def _kept_bytes(self) -> int:
        return sum(size for _, size in self._kept.values())

    def _make(self, op: UserOp, point: Point) -> tuple[Instance, int | None]:
        """A case that is too large to be kept gets all the memory, as it would in a new judge."""
        with contextlib.suppress(*([OpTooLarge] if self._kept else [])):
            instance = op.instance(point)
            if (size := instance.keep_truths(self._room)) is not None or not self._kept:
                return instance, size
            del instance
        self._kept.clear()
        return self._make(
            op, replace(point, free_bytes=max(point.free_bytes, int(self._room / _KEPT_FRACTION)))
        )


def _fork_judges(door: socket.socket) -> None:
    """Starts a new judge whenever one ends, and says through the door how it ended."""
    while True:
        if (judge := os.fork()) == 0:
            end_with_parent(signal.SIGKILL)
            _Judge().serve(door)
            os._exit(_STALE_STATUS)
        if (code := os.waitstatus_to_exitcode(os.waitpid(judge, 0)[1])) != _STALE_STATUS:
            how = f"exited with status {code}" if code >= 0 else f"crashed ({signal.strsignal(-code)})"
            door.send(f"it {how}".encode())


class JudgeProcess:
    """A worker's way to the judge. Each connection comes to one that has no earlier contents of any file."""

    def __init__(self, become_child: Callable[[], None]) -> None:
        self._door, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._connection: Connection | None = None
        self._numbers = itertools.count()
        self._report_file: Callable[[str], None] | None = None
        self._ending = ""
        if os.fork() == 0:
            try:
                self._door.close()
                become_child()
                _fork_judges(theirs)
            finally:
                os._exit(1)
        theirs.close()

    def keep_warm(self, report_file: Callable[[str], None]) -> None:
        self._report_file = report_file

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self) -> None:
        """A judge that is stale hangs up, and the next one answers."""
        for _ in range(3):
            self._connection, theirs = Pipe()
            with contextlib.suppress(EOFError, OSError):
                with theirs:
                    socket.send_fds(
                        self._door, [b"warm" if self._report_file else b"once"], [theirs.fileno()]
                    )
                self._connection.recv()
                while self._door.recv(256, socket.MSG_DONTWAIT):  # the endings that nobody has asked for
                    pass
            if not self._connection.poll():
                return

    def begin_opening(self, source: str, point: Point) -> int:
        if not self._connection:
            self._connect()
        number = next(self._numbers)
        self.send("open", number, source, point)
        return number

    def send(self, method: str, number: int, *arguments: object) -> None:
        assert self._connection
        with contextlib.suppress(OSError):  # `receive` says how it ended.
            self._connection.send((method, number, arguments))

    def receive(self) -> Any:
        assert self._connection
        try:
            result, files = self._connection.recv()
        except (EOFError, OSError):
            self._ending = self._ending or self._door.recv(256).decode() or "it was killed"
            raise JudgeLost(self._ending) from None
        for path in files:
            assert self._report_file  # Only a warm judge notes any.
            self._report_file(path)
        if isinstance(result, Exception):
            raise result
        return result


class RemoteInstance:
    """Stands in the worker for an Instance that is in the judge's process."""

    def __init__(self, process: JudgeProcess, op: UserOp, source: str, point: Point) -> None:
        self._process, self._device = process, point.device
        self._number = process.begin_opening(source, point)
        self._shared: _SharedTensors | None = None
        with contextlib.ExitStack() as on_failure:
            try:
                self.binding = op.binding(point)
                self.binding.calls.forget_values()
                return_idle_memory(only_if_short=False)
            finally:
                self.outline: Outline = process.receive()
                on_failure.callback(self.close)
            self.binding.outline = self.outline
            self._shared = _SharedTensors(self.outline, point.device)
            self.values, self._graded = self._shared.inputs, self._shared.graded
            self._ask("share", self._shared.token)
            on_failure.pop_all()

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._process.send(method, self._number, *arguments)
        return self._process.receive()

    def _ask_about(self, got: Sequence[Tensor], method: str, *arguments: object) -> Any:
        for shared, tensor in zip(self._graded, got, strict=True):
            bits_of(shared).copy_(bits_of(tensor))
        try:
            return self._ask(method, *arguments)
        finally:
            for shared, tensor, spec in zip(self._graded, got, self.outline.graded, strict=True):
                if spec.partly_specified:
                    bits_of(tensor).copy_(bits_of(shared))
                bits_of(shared).zero_()  # The next provider must not find an answer there.

    def choose(self, input_set: str) -> bool:
        return bool(self._ask("choose", input_set))

    def observe(self, got: Sequence[Tensor], launch: int) -> None:
        self._ask_about(got, "observe", launch)

    def grade(self, got: Sequence[Tensor], needed: str) -> Report:
        return dict(self._ask_about(got, "grade", needed))

    def resolution(self) -> tuple[float, str]:
        error, doubt = self._ask("resolution")
        return error, doubt

    def row_axes(self) -> dict[str, list[int | None]]:
        return dict(self._ask("row_axes"))

    def close(self) -> None:
        self._ask("close")
        if self._shared:
            self._shared.close()
