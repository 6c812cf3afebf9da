"""What the gpubench command runs in the user's own interpreter."""

import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys

from gpubench._callbacks import Interpreter

_PR_SET_PDEATHSIG = 1


def _describe(source: str, example: bool) -> int:
    # The file may never finish loading, and must not outlive a command that is killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        from gpubench._ops import load_and_describe
    except ModuleNotFoundError as error:
        cause = f"{source}: a user's op needs PyTorch, and {sys.executable} lacks {error.name}; see --python"
        description: dict[str, object] = {"error": cause}
    else:
        description = load_and_describe(source, {}, example)
    # The file may have printed, and the command reads the last line.
    sys.stderr.flush()
    print("\n" + json.dumps(description))
    return 0


def main(job: str, *arguments: str) -> None:
    """`describe` and `example` take an op's file; `serve` and `judge_and_serve`, a worker's descriptors."""
    # One kernel is compiled at a time, so a pool of compilers would only cost its start.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if job == "judge_and_serve":
        with contextlib.suppress(Exception):  # The process that describes the op reports it.
            importlib.import_module("gpubench._ops")
    if job.endswith("serve"):
        status = Interpreter().call("serve", *map(int, arguments))
    else:
        status = _describe(arguments[0], job == "example")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Tearing PyTorch down is slow, and fails after a fault.
