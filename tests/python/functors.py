"""What the tests of generated functors and row kernels share."""

import ctypes
import os
import subprocess

from program import ROOT

QUICK = {"sizes": "8x512", "iters": 2, "warmup": 0, "budget": 0.01, "cache": "warm"}


def compiled(text, tmp_path_factory):
    path = tmp_path_factory.mktemp("formulas") / "library.so"
    flags = [
        "-std=c++20",
        "-w",
        "-shared",
        "-fPIC",
        f"-I{ROOT}",
        f"-I{ROOT}/include",
        "-xc++",
        "-",
        "-o",
        path,
    ]
    subprocess.run([os.environ.get("CXX", "c++"), *flags], input=text, text=True, check=True)
    return ctypes.CDLL(str(path))
