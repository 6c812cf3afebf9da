"""Tells a solution that runs its kernels from one that only defines them, and falls back on PyTorch."""

from __future__ import annotations

import contextlib
import re
from types import ModuleType
from typing import Any
from unittest import mock

from gpubench._errors import WrongResultError
from gpubench._functions import is_triton_kernel
from gpubench._problem import Function

# Lines of comment define nothing.
_DEFINITION = re.compile(
    r"^[^#/\n]*(\b__global__\s|@\s*(triton\.jit|cute\.kernel|T\.prim_func|helion\.kernel|ct\.kernel|cuda\.jit)\b)",
    re.MULTILINE,
)


def defines_kernels(source: str) -> bool:
    return _DEFINITION.search(source) is not None


def requiring_a_launch(function: Function, module: ModuleType) -> Function:
    """For the CPU, where no trace shows what ran. The first call must run one of its Triton kernels."""
    kernels = [item for item in vars(module).values() if is_triton_kernel(item)]
    has_launched = False

    def noting(run: Function) -> Function:
        def noted(*arguments: Any, **keywords: Any) -> Any:
            nonlocal has_launched
            result = run(*arguments, **keywords)
            has_launched = True
            return result

        return noted

    def call(*arguments: Any) -> Any:
        if has_launched:
            return function(*arguments)
        with contextlib.ExitStack() as stack:
            for kernel in kernels:
                stack.enter_context(mock.patch.object(kernel, "run", noting(kernel.run)))
            result = function(*arguments)
        if not has_launched:
            raise WrongResultError("it defines a kernel, but ran none of its own", "fallback")
        return result

    return call
