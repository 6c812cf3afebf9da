"""What the gpubench command runs in the user's own interpreter."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import os
import signal
import sys
from typing import TYPE_CHECKING

from gpubench._engine.abi import end_with_parent
from gpubench._run.callbacks import Interpreter, describe

if TYPE_CHECKING:
    from gpubench._run.judge_process import JudgeProcess


def _import_torch() -> None:
    """Once for all the forked workers. Its objects never become garbage, so the collector is spared them."""
    gc.disable()
    with contextlib.suppress(Exception):  # Whatever needs PyTorch says what is wrong with it.
        importlib.import_module("torch")
    gc.freeze()
    gc.enable()


def _fork_judge(descriptors: list[int]) -> JudgeProcess | None:
    try:
        from gpubench._run.judge_process import JudgeProcess
    except Exception:  # Describing the op reports it.
        return None

    def become_child() -> None:
        end_with_parent(signal.SIGKILL)
        for descriptor in descriptors:
            os.close(descriptor)

    return JudgeProcess(become_child)


def _report_file(socket: int, path: str) -> None:
    """The line is protocol::kFile of src/run/workers/worker.h."""
    text = os.fsencode(path).decode(errors="replace")
    os.write(socket, f"file {json.dumps(text)}\n".encode())


def _describe(source: str, example: bool) -> int:
    description = describe(source, {}, example)
    # The file may have printed, and the command reads the last line.
    sys.stderr.flush()
    print("\n" + json.dumps(description))
    return 0


def main(job: str, *arguments: str) -> None:
    """`describe` and `example` take an op's file; `serve` and `judge_and_serve`, a worker's descriptors."""
    # One kernel is compiled at a time, so a pool of compilers would only cost its start.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    _import_torch()
    if job.endswith("serve"):
        descriptors = list(map(int, arguments))
        judge = _fork_judge(descriptors) if job == "judge_and_serve" else None
        report = functools.partial(_report_file, descriptors[0])
        status = Interpreter(judge=judge, report_file=report).call("serve", *descriptors)
    else:
        status = _describe(arguments[0], job == "example")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Tearing PyTorch down is slow, and fails after a fault.
