"""What keeps a process that lives long from running the earlier contents of a user's file."""

from __future__ import annotations

import contextlib
import gc
import importlib
import linecache
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from gpubench._user_op import loading
from gpubench._user_op.errors import is_installed

# Up to this size the contents count too, since a quick edit may leave a file's size and time as they were.
_SMALL_FILE_BYTES = 1 << 20
_PACKAGES_THAT_READ_FILES = ("gpubench._providers.", "gpubench._problem_files.")


def _stamp(path: str, *, with_contents: bool) -> object:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return sorted(os.listdir(path))
        is_read = with_contents and stat.S_ISREG(status.st_mode) and status.st_size <= _SMALL_FILE_BYTES
        return (
            hash(Path(path).read_bytes()) if is_read else (status.st_ino, status.st_size, status.st_mtime_ns)
        )
    except OSError:
        return None


def _operators() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())


class LoadedFiles:
    """Notes each file that this process reads from now on. Make at most one, since it cannot be stopped.

    What a provider has loaded is forgotten. What an op or an installed package has is *held*: it stays, and
    the process is stale once that changes.
    """

    def __init__(self, report: Callable[[str], None], *, holds_all: bool = False) -> None:
        self._report, self._is_holding = report, holds_all
        self._held: dict[str, object] = {}
        self._installed: dict[str, object] = {}
        self._of_providers: set[str] = set()
        self._written: set[str] = set()
        self._is_stamping = self._is_mixed = False
        self._packages = {name.partition(".")[0] for name in sys.modules}
        self._kept = {id(module): module for module in sys.modules.values()}
        self._search_path, self._folder, self._operators = set(sys.path), os.getcwd(), _operators()
        usual = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            """Cached bytecode would hide an edit that keeps the size and falls within the same second."""
            if self._is_users(name, loader.path):
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
            self._installed[loader.path] = _stamp(loader.path, with_contents=False)
            return usual(loader, name)

        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
        sys.addaudithook(self._audit)

    def _is_users(self, name: str, path: str) -> bool:
        return name.partition(".")[0] not in self._packages and not is_installed(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note(arguments[0], is_written=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "import":  # Only a native module has its path here.
            self._note(arguments[1])
        elif event == "ctypes.dlopen":
            self._note(arguments[0] if os.sep in str(arguments[0]) else None)
        elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self._note(arguments[0])

    def _note(self, name: object, *, is_written: bool = False) -> None:
        if self._is_stamping or not isinstance(name, str | bytes | os.PathLike):
            return
        with contextlib.suppress(OSError, ValueError), self._stamping():
            path = os.path.abspath(os.fsdecode(name))
            if path.startswith(("/proc/", "/sys/", "/dev/null")) or ".pyc" in path or is_installed(path):
                return
            if is_written:
                self._written.add(path)
            elif path not in self._written and path not in self._held:
                if os.path.exists(path):  # A cache looks for what it is about to write.
                    self._report(path)
                if self._is_holding:
                    self._held[path] = _stamp(path, with_contents=True)
                else:
                    self._of_providers.add(path)

    @contextlib.contextmanager
    def _stamping(self) -> Iterator[None]:
        self._is_stamping = True
        try:
            yield
        finally:
            self._is_stamping = False

    @contextlib.contextmanager
    def holding(self, *, is_new_op: bool) -> Iterator[None]:
        """What the block loads is held."""
        # A new op may take up a module that a provider has imported, and nothing would be read to show it.
        self._is_mixed |= is_new_op and bool(self._of_providers)
        modules, folders, self._is_holding = dict(sys.modules), set(sys.path), True
        try:
            yield
        finally:
            self._is_holding = False
            self._kept |= {id(new): new for name, new in sys.modules.items() if modules.get(name) is not new}
            self._search_path |= set(sys.path) - folders

    def holds(self, path: str) -> bool:
        return os.path.abspath(path) in self._held

    def is_stale(self) -> bool:
        with self._stamping():
            return any(
                _stamp(path, with_contents=stamps is self._held) != stamp
                for stamps in (self._held, self._installed)
                for path, stamp in stamps.items()
            )

    def _has_registered_operators(self) -> bool:
        """PyTorch refuses to define one twice. Those that no file of a provider names are a library's."""
        before, self._operators = self._operators, _operators()
        names = {re.split(r"::|\.", name)[1].encode() for name in self._operators - before}
        with self._stamping():
            sources = (Path(path) for path in self._of_providers if names and os.path.isfile(path))
            small = (path.read_bytes() for path in sources if path.stat().st_size <= _SMALL_FILE_BYTES)
            return any(names.intersection(re.findall(rb"\w+", text)) for text in small)

    def forget_providers(self) -> bool:
        """Returns whether the process is now like one that has loaded nothing but its ops, just now."""
        if not self._of_providers:
            return not self.is_stale()
        if self._is_mixed or self.is_stale() or self._has_registered_operators():
            return False
        for name, module in list(sys.modules.items()):
            attributes = vars(module) if isinstance(module, ModuleType) else {}
            if name.startswith(_PACKAGES_THAT_READ_FILES):
                for function in filter(lambda item: hasattr(type(item), "cache_clear"), attributes.values()):
                    function.cache_clear()
            if id(module) not in self._kept:
                place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
                if place and self._is_users(name, place):
                    del sys.modules[name]
                else:
                    self._kept[id(module)] = module
        loading.forget_modules(lambda module: id(module) not in self._kept)
        self._of_providers.clear()
        sys.path[:] = [folder for folder in sys.path if folder in self._search_path]
        os.chdir(self._folder)
        linecache.clearcache()
        importlib.invalidate_caches()
        gc.collect()
        return True
