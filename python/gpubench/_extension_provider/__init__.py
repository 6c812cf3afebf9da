"""A PyTorch extension's sources as a provider. The engine has read them, and describes them in JSON."""

from __future__ import annotations

from gpubench._extension_provider.exports import Sources, load_export
from gpubench._extension_provider.fitting import fit
from gpubench._problem import Problem, Solution

PREFIX = "extension "  # of a provider's source that is such a description


def solve_extension(source: str, problem: Problem) -> Solution:
    sources = Sources(source.removeprefix(PREFIX))
    if sources.has_cu_file and not problem.on_gpu:
        raise NotImplementedError("a .cu file needs a CUDA device")
    export = load_export(sources.description)
    if problem.on_gpu and export.reads_host_memory:
        raise NotImplementedError("it reads its tensors on the CPU, so it needs --device host")
    return fit(export, problem)
