"""A worker of the gpubench command, in the user's own interpreter."""

import os
import sys

from gpubench._engine import library
from gpubench._providers import Providers


def main(socket: int, activity: int) -> None:
    # One kernel is compiled at a time, so a pool of compilers would only cost its start.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    with Providers() as providers:
        status = library().gpubench_serve(socket, activity, providers.hook)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # tearing PyTorch down is slow, and fails after a fault
