"""What keeps a process that lives long from running the earlier contents of a user's file."""

from __future__ import annotations

import contextlib
import functools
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
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch

from gpubench._run.leftovers import Leftovers
from gpubench._user_op import loading
from gpubench._user_op.errors import is_installed

# Up to this size the contents count too, since a quick edit may leave a file's size and time as they were.
_SMALL_FILE_BYTES = 1 << 20
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")
_EXISTS = "/."  # It follows a path of which only the existence counts, as in src/app/cli/watch.cpp.
_READS_STATUS = ("stat", "lstat", "getsize", "getmtime", "getctime")
_PACKAGES_THAT_READ_FILES = ("gpubench._providers.", "gpubench._problem_files.")


def _stamp(path: str, *, with_contents: bool) -> object:
    try:
        if path.endswith(_EXISTS):
            path = path.removesuffix(_EXISTS) or os.sep
            return os.path.realpath(path), os.path.exists(path) and os.stat(path).st_mode
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return sorted(os.listdir(path))
        is_read = with_contents and stat.S_ISREG(status.st_mode) and status.st_size <= _SMALL_FILE_BYTES
        if is_read:  # A link may come to name an equal file, with other modules beside it.
            return os.path.realpath(path), hash(Path(path).read_bytes())
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    except OSError:
        return None


def _users_call(frame: FrameType | None, name: str) -> str | None:
    """The function of Python's own library that a user's code is calling, or None for anybody else's."""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        if "importlib" in frame.f_code.co_filename:
            return None
        name, frame = frame.f_code.co_name, frame.f_back
    return name if frame and not is_installed(frame.f_code.co_filename) else None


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
        self._of_providers: dict[str, str] = {}  # each file with the text that it had when it was read
        self._looked_at: dict[str, object] = {}  # held too, but not read
        self._written: set[str] = set()
        self._reported: set[str] = set()  # A provider may look in every launch.
        self._temporary: tuple[str, ...] = ("/proc/", "/sys/", "/dev/null")  # the starts of their paths
        self._is_stamping = self._is_mixed = False
        self._packages = {name.partition(".")[0] for name in sys.modules}
        self._kept = {id(module): module for module in sys.modules.values()}
        self._search_path, self._folder, self._operators = set(sys.path), os.getcwd(), _operators()
        self._users_names: set[str] = set()  # of the modules that have been imported from users' files
        for owner, name in ((os, "stat"), (os, "lstat"), (os, "access"), (os, "readlink"), (Path, "stat")):
            self._watch_calls(owner, name)
        self._leftovers = Leftovers()
        usual, usual_execution = SourceFileLoader.get_code, SourceFileLoader.exec_module

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            """Cached bytecode would hide an edit that keeps the size and falls within the same second."""
            if self._is_users(name, loader.path):
                self._users_names.add(name)
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
            self._installed[loader.path] = _stamp(loader.path, with_contents=False)
            return usual(loader, name)

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            usual_execution(loader, module)
            if loader.path in self._installed:
                self._leftovers.note_library(module)

        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
        sys.addaudithook(self._audit)

    def _is_users(self, name: str, path: str) -> bool:
        return name.partition(".")[0] not in self._packages and not is_installed(path)

    def _watch_calls(self, owner: Any, name: str) -> None:
        """These raise no audit event. Python 3.10's Path keeps the os.stat that it was imported with."""
        usual = getattr(owner, name)

        @functools.wraps(usual)
        def watched(path: Any, *arguments: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                self._note_look(path, name, sys._getframe(1))
            return usual(path, *arguments, **options)

        setattr(owner, name, watched)
        for functions in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            functions.update([watched] if usual in functions else [])

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            is_written = bool(arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
            self._note(arguments[0], is_written=is_written)
            self._note_look(arguments[0], "open", sys._getframe(1))  # It may be missing.
        elif event == "tempfile.mkdtemp":
            self._temporary += (os.path.abspath(os.fsdecode(arguments[0])),)
        elif event == "import" and arguments[1]:  # Only a native module has its path here.
            self._note(arguments[1])
        elif event == "import":
            self._note_import(arguments[0], sys._getframe(1).f_code.co_filename)
        elif event == "ctypes.dlopen":
            self._note(arguments[0] if os.sep in str(arguments[0]) else None)
        elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self._note(arguments[0] or ".")
            self._note_look(arguments[0] or ".", "listdir", sys._getframe(1))

    def _note_import(self, name: str, importer: str) -> None:
        """A module that is missing now may be written later, beside the file that imports it."""
        if not importer.startswith("<") and not is_installed(importer):
            place = os.path.join(loading.folder_of(importer), *name.split("."))
            for path in (place + ".py", os.path.join(place, "__init__.py")):
                self._note(path, is_awaited=True)

    def _is_followed(self, path: str) -> bool:
        return not (
            path in self._written
            or path.startswith(self._temporary)
            or _BYTECODE.search(path)
            or is_installed(path)
        )

    def _note_look(self, name: object, function: str, caller: FrameType) -> None:
        """Libraries look for many files, such as those of their caches, so only a user's code counts."""
        if self._is_stamping or not isinstance(name, str | bytes | os.PathLike):
            return
        with contextlib.suppress(OSError, ValueError), self._stamping():
            called = _users_call(caller, function)
            if called and self._is_followed(path := os.path.abspath(os.fsdecode(name))):
                path += os.sep if function == "listdir" else "" if called in _READS_STATUS else _EXISTS
                if path not in self._reported:
                    self._reported.add(path)
                    self._report(path)
                if self._is_holding and path not in self._looked_at:
                    self._looked_at[path] = _stamp(path, with_contents=False)

    def _note(self, name: object, *, is_written: bool = False, is_awaited: bool = False) -> None:
        if self._is_stamping or not isinstance(name, str | bytes | os.PathLike):
            return
        with contextlib.suppress(OSError, ValueError), self._stamping():
            if not self._is_followed(path := os.path.abspath(os.fsdecode(name))):
                return
            if is_written:
                self._written.add(path)
            elif path not in self._held:
                if is_awaited or os.path.exists(path):  # A cache looks for what it is about to write.
                    self._report(path)
                if self._is_holding:
                    self._held[path] = _stamp(path, with_contents=True)
                    return
                if not self._of_providers:
                    modules = map(sys.modules.get, self._users_names)
                    self._leftovers.begin([item for item in modules if isinstance(item, ModuleType)])
                self._of_providers.setdefault(path, "")
                if os.path.isfile(path) and os.path.getsize(path) <= _SMALL_FILE_BYTES:
                    self._of_providers[path] = Path(path).read_text("latin-1")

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
                for stamps in (self._held, self._looked_at, self._installed)
                for path, stamp in stamps.items()
            )

    def _text_of_providers(self, ending: str = "") -> str:
        return "\n".join(text for path, text in self._of_providers.items() if path.endswith(ending))

    def _has_registered_operators(self) -> bool:
        """PyTorch refuses to define one twice. Those that no file of a provider names are a library's."""
        before, self._operators = self._operators, _operators()
        names = {re.split(r"::|\.", name)[1] for name in self._operators - before}
        return bool(names) and not names.isdisjoint(re.findall(r"\w+", self._text_of_providers()))

    def forget_providers(self) -> bool:
        """Returns whether the process is now like one that has loaded nothing but its ops, just now."""
        if not self._of_providers:
            return not self.is_stale()
        if self._is_mixed or self._leftovers.exist(self._text_of_providers(".py")):
            return False
        if self.is_stale() or self._has_registered_operators():
            return False
        for name, module in list(sys.modules.items()):
            attributes = vars(module) if isinstance(module, ModuleType) else {}
            if name.startswith(_PACKAGES_THAT_READ_FILES):
                for function in filter(lambda item: hasattr(type(item), "cache_clear"), attributes.values()):
                    function.cache_clear()
            if id(module) not in self._kept:
                place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
                if name in self._users_names or (place and self._is_users(name, place)):
                    del sys.modules[name]
                    self._users_names.discard(name)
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
