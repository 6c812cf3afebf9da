"""`gpubench.Judge`: `gpubench serve` from Python."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpubench._engine.abi import program_and_environment
from gpubench._run.rows import Row
from gpubench._run.sweep import Labels, with_labels

Source = str | os.PathLike[str]
_MOST_REQUEST_BYTES = 1 << 20  # `serve` does not read the id of a longer one.


class Judge:
    """Checks and times candidates in warm processes of its own, so one that crashes costs only its row.

    Its options are those of `gpubench.run`, and hold for each submission that does not give its own. Relative
    paths start from the folder in which it was made. Use it in a `with` statement, or call `close`.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        program, environment = program_and_environment()
        # Unlike a pipe, a socket can be ended while a fork of this process still holds it.
        self._requests, theirs = socket.socketpair()
        self._requests.settimeout(None)
        with theirs:
            theirs.settimeout(None)
            self._process = subprocess.Popen(
                [program, "serve"], env=environment, stdin=theirs.fileno(), stdout=subprocess.PIPE
            )
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._waiting: dict[int, tuple[Future[list[Row]], Labels]] = {}
        self._ending = ""
        self._writer = ThreadPoolExecutor(1)  # The socket holds few requests, and `submit` must not wait.
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._reader.start()

    def submit(
        self, providers: Mapping[str, Source] | Iterable[Source] | Source | None = None, **options: Any
    ) -> Future[list[Row]]:
        """Gives a future of the rows. It raises ValueError if the request could not be run.

        Files are read when their turn comes, so leave them as they are until then.
        """
        labels, options = Labels(with_labels(providers)), self._options | options
        if labels.functions or callable(options.get("op")) or callable(options.get("inputs")):
            raise TypeError("a Judge runs in another process, so name files, as in 'kernel.py:run'")
        future: Future[list[Row]] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._ending:
                raise RuntimeError(self._ending)
            number = next(self._numbers)
            line = json.dumps(
                labels.spec(options) | {"id": number}, allow_nan=False, ensure_ascii=False
            ).encode()
            if len(line) > _MOST_REQUEST_BYTES:
                raise ValueError("the request is over the limit of 1 MiB")
            self._waiting[number] = future, labels
            self._writer.submit(self._requests.sendall, line + b"\n")
        return future

    def close(self) -> None:
        """Waits for what has been submitted, and ends the processes."""
        with self._lock:
            self._ending = self._ending or "the Judge is closed"
        self._writer.shutdown()
        with self._requests, contextlib.suppress(OSError):
            self._requests.shutdown(socket.SHUT_WR)
        self._reader.join()

    def __enter__(self) -> Judge:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._process.terminate()
        self.close()

    def _read_replies(self) -> None:
        """However the replies end, no future is left waiting."""
        try:
            self._resolve_futures()
            ending = f"`gpubench serve` has ended with the status {self._process.wait()}"
        except BaseException as error:
            ending = f"the Judge has ended: {error}"
            self._process.kill()
            self._process.wait()
        with self._lock:
            self._ending = self._ending or ending
        for future, _ in self._waiting.values():
            if not future.done():
                future.set_exception(RuntimeError(ending))

    def _resolve_futures(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies:
            for reply in (json.loads(line) for line in replies if line.endswith(b"\n")):
                if reply["id"] is None:
                    raise ValueError(reply["error"])
                future, labels = self._waiting[reply["id"]]
                if "error" in reply:
                    future.set_exception(ValueError(reply["error"]))
                else:
                    future.set_result(labels.rows(reply))
                del self._waiting[reply["id"]]
