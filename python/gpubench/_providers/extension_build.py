"""Building a PyTorch extension: once for each contents, and with errors that show the user's lines."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from gpubench._engine.abi import end_with_parent, nvidia_folders
from gpubench._engine.errors import ProviderError
from gpubench._providers.extension_headers import lean_headers, prologue
from gpubench._user_op.digest import short_hash

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu")
_MOST_ERROR_CHARACTERS = 8000
_ENVIRONMENT = ("CXX", "CC", "CUDA_HOME", "CUDACXX", "CPATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_NAMESPACE = re.compile(r"\b(?:STABLE_)?TORCH_LIBRARY(?:_FRAGMENT|_EXPAND)?\s*\(\s*(\w+)\s*,")
_NINJA_LINE = re.compile(r"\[\d+/\d+\] |FAILED: |ninja: |.* -DTORCH_EXTENSION_NAME=|.* -shared ")
# PyTorch's build turns off the operators of half and bfloat16. Projects such as vLLM turn them on again.
_HALF_OPERATORS = [
    f"-U__CUDA_NO_{name}__"
    for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
]
_DEFAULT_STREAM = Path(__file__).with_name("_default_stream.h")
# This is PyTorch's C interface, since its C++ header takes seconds to compile.
_CURRENT_STREAM = """
extern "C" int aoti_torch_get_current_cuda_stream(int device, void** stream);
cudaStream_t gpubench::timed_stream() {
  void* stream = nullptr;
  aoti_torch_get_current_cuda_stream(-1, &stream);
  return static_cast<cudaStream_t>(stream);
}
extern "C" __attribute__((visibility("default"))) void gpubench_begin_call() { gpubench::waits() = {}; }
"""

_modules: dict[str, ModuleType] = {}
_failures: dict[str, tuple[str, str]] = {}  # Each case of a sweep would repeat the build.
_call_listeners: list[Callable[[], None]] = []
is_ahead = False  # This process builds for a worker, and leaves it any error.


def begin_call() -> None:
    """Marks a launch's start for _default_stream.h, which skips the synchronisation that ends a launch."""
    for listener in _call_listeners:
        listener()


@functools.cache
def _own_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpubench-")


def cache_folder() -> Path:
    """The same folder as the engine's cache of native providers."""
    places = {"GPUBENCH_CACHE": "", "XDG_CACHE_HOME": "gpubench", "HOME": ".cache/gpubench"}
    for folder in (Path(os.environ[name], below) for name, below in places.items() if os.environ.get(name)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder.absolute()
    return Path(_own_folder().name)


def write_cached(file: Path, data: bytes) -> None:
    """Other processes may be writing the same file, or reading it."""
    if not file.is_file() or file.read_bytes() != data:
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_name(f"{file.name}.{os.getpid()}")
        unfinished.write_bytes(data)
        unfinished.replace(file)


def write_sources(files: Mapping[str, str]) -> Path:
    """Gives a folder of the cache that holds these files."""
    folder = cache_folder() / f"sources_{short_hash(json.dumps(sorted(files.items())))}"
    for name, text in files.items():
        write_cached(folder / name, text.encode(errors="replace"))
    return folder


def split_flags(flags: Sequence[str]) -> list[str]:
    """PyTorch passes flags through a shell, so one may hold several words."""
    return [word for flag in flags for word in shlex.split(flag)]


def flags_for_nvcc(cflags: Sequence[str], cuda_cflags: Sequence[str]) -> list[str]:
    """`build` takes one list of flags, so this keeps only those C++ flags that nvcc knows too."""
    return [*(flag for flag in cflags if flag.startswith(("-I", "-D", "-U"))), *cuda_cflags]


def _texts_of(sources: Sequence[Path], include_dirs: Sequence[Path]) -> dict[Path, str]:
    """The sources and the user's headers that they name. Latin-1 keeps every byte."""
    texts: dict[Path, str] = {}
    waiting = list(sources)
    while waiting:
        if (file := waiting.pop().resolve()) not in texts:
            texts[file] = file.read_text("latin-1").removeprefix("\xef\xbb\xbf")
            for name in _INCLUDE.findall(texts[file]):
                waiting += [d / name for d in (file.parent, *include_dirs) if (d / name).is_file()][:1]
    return texts


def _absolute(flag: str) -> str:
    """Makes a flag's path absolute, since the compiler runs in another folder."""
    if flag.startswith(("-I", "-L")) and flag[2:]:
        return flag[:2] + os.path.abspath(flag[2:])
    return os.path.abspath(flag) if not flag.startswith("-") and os.path.exists(flag) else flag


def _architecture(flags: Sequence[str]) -> list[str]:
    if any(flag.startswith(("-arch", "-gencode", "--gpu-arch", "--generate-code")) for flag in flags):
        return []
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    target = f"{major}{minor}{'a' if major >= 9 else ''}"
    return [f"-gencode=arch=compute_{target},code=sm_{target}"]


def _wrapper_of(source: Path, text: str, namespaces: dict[str, str]) -> str:
    """What is compiled in place of a source. The compiler's errors still name the source's own lines."""
    renamed = text
    for old, new in namespaces.items():
        renamed = re.sub(rf'(TORCH_LIBRARY\w*\s*\(\s*|"){old}(?=\s*,|::)', rf"\g<1>{new}", renamed)
    path = os.fsencode(source).decode("latin-1")
    return f'#include "{path}"\n' if renamed == text else f'#line 1 "{path}"\n{renamed}'


class _NinjaProcess(subprocess.Popen[Any]):
    """Ninja puts each compiler in a group of its own. It ends them on SIGTERM, and cannot on SIGKILL."""

    def __init__(self, args: Any, *others: Any, **options: Any) -> None:
        self._is_ninja = isinstance(args, list) and args[0] == "ninja"
        if self._is_ninja:
            options["preexec_fn"] = functools.partial(end_with_parent, signal.SIGTERM)
        super().__init__(args, *others, **options)

    def kill(self) -> None:
        self.send_signal(signal.SIGTERM if self._is_ninja else signal.SIGKILL)


def cuda_home() -> str | None:
    """The toolkit that PyTorch builds with. If it found none, it is given that of the extra `nvcc`."""
    from torch.utils import cpp_extension

    if cpp_extension.CUDA_HOME is None and torch.version.cuda:
        package = f"cu{torch.version.cuda.partition('.')[0]}"
        homes = (folder for folder in map(Path, nvidia_folders()) if folder.name == package)
        cpp_extension.CUDA_HOME = next((str(home) for home in homes if (home / "bin/nvcc").exists()), None)
    return cpp_extension.CUDA_HOME


def _run_ninja(folder: Path, name: str, files: list[Path], flags: list[str], with_cuda: bool) -> Path:
    from torch.utils import cpp_extension

    def quoted(words: Sequence[str]) -> list[str]:  # for ninja, and then for its shell
        return [shlex.quote(word).replace("$", "$$") for word in words]

    linking = [f for f in flags if f.startswith(("-l", "-L", "-Wl,")) or f.endswith((".so", ".a", ".o"))]
    cxx = nvcc = [flag for flag in flags if flag not in linking]
    if any(file.suffix == ".cu" for file in files):
        cxx = [flag for flag in cxx if flag.startswith(("-I", "-D", "-U", "-std="))]
    if with_cuda:
        wrapped = re.findall(r"^GPUBENCH_WRAP\(\w+, (\w+)", _DEFAULT_STREAM.read_text(), re.MULTILINE)
        linking += [f"-Wl,--wrap={function}" for function in wrapped]
        if (home := cuda_home()) is None:
            raise NotImplementedError(
                "there is no nvcc; install the wheel with its extra [nvcc], or set CUDA_HOME"
            )
        # PyTorch links with -lcudart, and NVIDIA's Python package has that library only with its version.
        for runtime in Path(home).glob("lib/libcudart.so.[0-9][0-9]"):
            (folder / "libcudart.so").unlink(missing_ok=True)
            (folder / "libcudart.so").symlink_to(runtime)
            linking.append(f"-L{folder}")
    # An environment that is not activated has its ninja beside its interpreter.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    if not shutil.which("ninja", path=path):
        raise NotImplementedError("a PyTorch extension is built with ninja: pip install ninja")
    compiler = {"PYTORCH_NVCC": os.environ["CUDACXX"]} if os.environ.get("CUDACXX") else {}
    cpp_extension.JIT_EXTENSION_VERSIONER.entries.pop(name, None)  # PyTorch would skip a failed build.
    with (
        mock.patch.dict(os.environ, PATH=path, **compiler),
        mock.patch("subprocess.Popen", _NinjaProcess),
    ):
        cpp_extension.load(
            name,
            [str(file) for file in files],
            # Hidden symbols let two versions of a file use the same names.
            extra_cflags=quoted(["-O3", "-fvisibility=hidden", *cxx]),
            extra_cuda_cflags=quoted(["-O3", "-Xcompiler=-fvisibility=hidden", "-lineinfo", *nvcc]),
            extra_ldflags=quoted(linking),
            build_directory=str(folder),
            with_cuda=with_cuda,
            is_python_module=False,
        )
    return folder / f"{name}.so"


def _compile_and_load(folder: Path, name: str, files: list[Path], flags: list[str], with_cuda: bool) -> Path:
    """Tries the lean headers and then PyTorch's own, each without the operators of half and then with."""
    lean = [f"-I{folder / 'lean'}", "-DAT_PER_OPERATOR_HEADERS"]
    ways = [lean, lean + _HALF_OPERATORS, [], _HALF_OPERATORS][0 if (folder / "lean").exists() else 2 :]
    last_tried, output = folder / "way", ""
    first = int(last_tried.read_text()) if last_tried.exists() else 0
    for way in range(first, len(ways)):
        if way > first and way % 2 and not re.search(r"\b(__half|__nv_bfloat16)", output):
            continue
        last_tried.write_text(str(way))
        try:
            return _run_ninja(folder, name, files, ways[way] + flags, with_cuda)
        except RuntimeError as error:
            output = str(error).removeprefix(f"Error building extension '{name}': ")
        except OSError as error:
            cause = str(error.__cause__ or error).replace(f"{folder / name}.so: ", "")
            hint = "; name every source, as in a.cpp+b.cu" if "undefined symbol" in cause else ""
            raise ProviderError(f"it does not load: {cause}{hint}") from None
    ours = f"from {folder}"
    lines = [line for line in output.splitlines() if not _NINJA_LINE.match(line) and ours not in line]
    first = next((at for at, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    shown = "\n".join(lines[max(first - 8, 0) :] if first > 20 else lines) or output
    raise ProviderError("it does not compile:\n" + shown[:_MOST_ERROR_CHARACTERS], "compile")


def _compile_unless_failed(folder: Path, compile_and_load: Callable[[], Path]) -> Path:
    """An error in the sources that was found ahead is reported once, in place of a second build."""
    note = folder / "error"
    if note.exists():
        message = note.read_text()
        if not is_ahead:
            note.unlink()
        raise ProviderError(message, "compile")
    try:
        library = compile_and_load()
    except ProviderError as error:
        if is_ahead and re.search(r"[\d)>]: error", str(error)):  # and not a compiler that was killed
            write_cached(note, str(error).encode())
        raise
    (folder / "checksums").write_bytes(_checksums(folder))
    return library


def _products_in(folder: Path) -> list[Path]:
    others = ("builder", "checksums", "error")
    return sorted(file for file in folder.iterdir() if file.is_file() and file.name not in others)


def _checksums(folder: Path) -> bytes:
    files = _products_in(folder)
    return "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}\n" for file in files).encode()


def _discard_if_damaged(folder: Path) -> None:
    """Ninja goes by files' times, so it would keep a library or an object that has been cut short."""
    (folder / "lock").unlink(missing_ok=True)  # PyTorch would wait for ever for a build that was killed.
    with contextlib.suppress(OSError):
        if (folder / "checksums").read_bytes() == _checksums(folder):
            return
    for file in _products_in(folder):
        file.unlink()


def _module_of(library: Path, operators: set[str]) -> ModuleType:
    module = ModuleType(library.stem)
    if entry := re.search(rb"\0PyInit_(\w+)\0", library.read_bytes()):
        # pybind11 remembers modules by name, and the file may have chosen its own.
        spec = importlib.util.spec_from_file_location(f"{library.stem}.{entry[1].decode()}", library)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    for operator in operators:
        namespace, name = operator.partition(".")[0].split("::")
        vars(module).setdefault(name, getattr(getattr(torch.ops, namespace), name))
    return module


def build(
    sources: Sequence[Path],
    *,
    name: str,
    flags: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    private_operators: bool = False,
) -> ModuleType:
    """Gives a module with the functions that the sources export, through pybind11 or as operators.

    The flags go to nvcc if there is a .cu file, and otherwise to the C++ compiler. Work on the default stream
    is moved to PyTorch's current one. With `private_operators`, operators are registered under a namespace of
    this build's own, so that two versions can be loaded. Raises ProviderError with the compiler's lines.
    """
    words = [_absolute(flag) for flag in (*flags, *(f"-I{folder}" for folder in include_dirs))]
    among_flags = [word for word in words if word.endswith(SOURCE_SUFFIXES) and word[0] != "-"]
    files = [file.resolve() for file in (*sources, *map(Path, among_flags))]
    words = [word for word in words if word not in among_flags]
    searched = [Path(word[2:]) for word in words if word.startswith("-I")]
    texts = _texts_of(files, searched)
    if any(file.suffix == ".cu" for file in files):
        if not torch.version.cuda:
            raise NotImplementedError("a .cu file needs a CUDA build of PyTorch; name one with --python")
        words = _architecture(words) + words
    with_cuda = bool(torch.version.cuda) and any(
        file.suffix == ".cu" or "cuda" in " ".join(_INCLUDE.findall(text)) for file, text in texts.items()
    )
    setup = [torch.__version__, torch.__file__, sys.version, *map(os.environ.get, _ENVIRONMENT)]
    digest = short_hash(ascii((texts, words, setup, private_operators)))
    name = re.sub(r"\W", "_", f"ext_{name}_{digest}", flags=re.ASCII)
    if name in _modules:
        return _modules[name]
    if name in _failures:
        raise ProviderError(*_failures[name])

    before = set(torch._C._dispatch_get_all_op_names())
    namespaces = {found for text in texts.values() for found in _NAMESPACE.findall(text)}
    renamed = {old: f"{old}_{digest}" for old in namespaces - {"TORCH_EXTENSION_NAME"} if private_operators}
    for taken in {operator.partition("::")[0] for operator in before} & (namespaces - set(renamed)):
        # PyTorch aborts the process if a namespace is registered twice.
        if any(re.search(rf"TORCH_LIBRARY\s*\(\s*{taken}\s*,", text) for text in texts.values()):
            raise ProviderError(f"another library has registered torch.ops.{taken}; run the two separately")
    wrappers = {
        f"{i}{file.suffix}": prologue("".join(_texts_of([file], searched).values()))
        + _wrapper_of(file, texts[file], renamed)
        for i, file in enumerate(files)
    }
    if with_cuda:
        wrappers["stream.cpp"] = _DEFAULT_STREAM.read_text().replace("#pragma once", "") + _CURRENT_STREAM
    if renamed:
        words += [f"-I{file.parent}" for file in files]

    folder = cache_folder() / name
    folder.mkdir(exist_ok=True)
    with (folder / "builder").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _discard_if_damaged(folder)
        headers = lean_headers("\n".join([*texts.values(), *words]))
        for file, text in (wrappers | {f"lean/{file}": text for file, text in headers.items()}).items():
            write_cached(folder / file, text.encode("latin-1"))
        units = [folder / file for file in wrappers]
        try:
            library = _compile_unless_failed(
                folder, lambda: _compile_and_load(folder, name, units, words, with_cuda)
            )
        except ProviderError as error:
            _failures[name] = str(error), error.failure
            raise
    if with_cuda:
        _call_listeners.append(ctypes.CDLL(str(library)).gpubench_begin_call)
    _modules[name] = _module_of(library, set(torch._C._dispatch_get_all_op_names()) - before)
    return _modules[name]
