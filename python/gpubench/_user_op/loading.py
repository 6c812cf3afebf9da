"""Imports a user's file by its path, with the modules beside it."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from gpubench._user_op.digest import short_hash
from gpubench._user_op.errors import Location, blaming, is_installed, is_local


@dataclass
class _Folder:
    """What has been imported from one folder."""

    files: dict[tuple[str, bytes], ModuleType] = field(default_factory=dict)
    helpers: dict[str, ModuleType] = field(default_factory=dict)
    helper_sources: dict[str, bytes] = field(default_factory=dict)

    def withdraw(self, names: list[str]) -> None:
        for name in names:
            if sys.modules.get(name) is self.helpers[name]:
                del sys.modules[name]

    def note_helpers(self, folder: str, names: set[str]) -> None:
        for name in names:
            if file := _helper_file(sys.modules[name], folder):
                self.helpers[name] = sys.modules[name]
                if os.path.isfile(file):
                    self.helper_sources[file] = Path(file).read_bytes()

    def edits_path(self) -> bool:
        sources = [*(source for _, source in self.files), *self.helper_sources.values()]
        return any(b"sys.path" in source or b"addsitedir" in source for source in sources)

    def is_stale(self) -> bool:
        sources = self.helper_sources.items()
        return any(not os.path.isfile(path) or Path(path).read_bytes() != old for path, old in sources)


_folders: dict[str, _Folder] = {}


def forget_modules(is_unwanted: Callable[[ModuleType], bool]) -> None:
    """These modules are run again the next time that they are asked for."""
    for path, old in list(_folders.items()):
        helpers = {name: module for name, module in old.helpers.items() if not is_unwanted(module)}
        places = {vars(module).get("__file__") for module in helpers.values()}
        _folders[path] = _Folder(
            {key: module for key, module in old.files.items() if not is_unwanted(module)},
            helpers,
            {file: source for file, source in old.helper_sources.items() if file in places},
        )
        if _folders[path] == _Folder():
            del _folders[path]


def folder_of(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))


def _helper_file(module: ModuleType | None, folder: str) -> str | None:
    """The file of a module from `folder`, or the directory of a namespace package there."""
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
    if spec is None:
        return None
    home = os.path.join(folder, spec.name.partition(".")[0])
    if spec.origin is None:
        return home if home in map(os.path.abspath, spec.submodule_search_locations or ()) else None
    return (
        str(spec.origin)
        if os.path.abspath(spec.origin).startswith(home) and is_local(spec.origin, folder)
        else None
    )


@contextlib.contextmanager
def siblings_of(path: str, *, before_libraries: bool = True) -> Iterator[None]:
    """Makes `import helper` find the helper beside `path`, even if another folder has one too."""
    if not os.path.isfile(path):
        yield
        return
    folder = folder_of(path)
    own = _folders.setdefault(folder, _Folder())
    find = importlib.machinery.PathFinder.find_spec
    for other in _folders.values():
        if other is not own:
            other.withdraw([name for name in other.helpers if find(name.partition(".")[0], [folder])])
    sys.modules.update(own.helpers)
    before = set(sys.modules)
    # Cached bytecode would hide an edit that keeps the size and falls within the same second.
    wrote_no_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = wrote_no_bytecode or before_libraries
    users = (at for at, entry in enumerate(sys.path) if entry in _folders)
    sys.path.insert(0 if before_libraries else next(users, len(sys.path)), folder)
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        own.note_helpers(folder, set(sys.modules) - before)
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)
        # A function may import a sibling when it is first called. Last in the list, it shadows nothing.
        if folder not in sys.path:
            sys.path.append(folder)


class _Withdrawn(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives a helper back to an import that finds its file, since PyTorch registers no operator twice."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        known = [folder.helpers[name] for folder in _folders.values() if name in folder.helpers]
        finders = [item for item in sys.meta_path if known and not target and type(item) is not _Withdrawn]
        found = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        for module in known:
            if (
                found
                and found.origin
                and os.path.realpath(found.origin) == os.path.realpath(vars(module).get("__file__") or "")
            ):
                return ModuleSpec(name, self, loader_state=module)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = vars(module)["__spec__"].loader_state


def _place_of(entry: str) -> str:
    """Where an entry of the path has led, though the working folder may have changed since."""
    return os.path.abspath(getattr(sys.path_importer_cache.get(entry), "path", entry))


@contextlib.contextmanager
def private_imports(folders: list[str]) -> Iterator[None]:
    """Only such a block can import from `folders`. Those that a provider adds to the path join them."""
    searched, finder = {*sys.path, *map(_place_of, sys.path)}, _Withdrawn()
    for folder in filter(lambda folder: folder not in searched, folders):
        sys.path.append(folder)
        sys.modules.update(_folders.setdefault(folder, _Folder()).helpers)
    before = set(sys.modules)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(finder)
        places = {entry: _place_of(entry) for entry in sys.path if entry not in searched}
        added = [folder for folder in places.values() if folder not in searched]
        # A library may extend the path too, and needs that for each of its users.
        is_own = any(_folders[folder].edits_path() for folder in added if folder in _folders)
        folders[:] = dict.fromkeys(x for x in added if x in _folders or (is_own and not is_installed(x)))
        for folder in folders:
            _folders.setdefault(folder, _Folder()).note_helpers(folder, set(sys.modules) - before)
        for folder in folders:
            _folders[folder].withdraw(list(_folders[folder].helpers))
        sys.path[:] = [entry for entry in sys.path if places.get(entry) not in folders]


def load_module(path: str) -> ModuleType:
    """The module in `path`. It is run again only if it, or a helper beside it, has been edited."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise Location(path).error(f"cannot be read: {error.strerror}") from error
    folder = _folders.setdefault(folder_of(path), _Folder())
    if folder.is_stale():
        folder.withdraw(list(folder.helpers))
        folder = _folders[folder_of(path)] = _Folder()
    key = os.path.realpath(path), source
    if key not in folder.files:
        folder.files[key] = execute(os.path.abspath(path), source, {}, key)
    return folder.files[key]


def execute(path: str, source: bytes | ast.Module, namespace: Mapping[str, Any], key: object) -> ModuleType:
    """Runs the source as a new module with these globals. `key` tells it from others of the same path."""
    name = f"gpubench_file_{short_hash(ascii((path, key)))}"
    loader = importlib.machinery.SourceFileLoader(name, path)
    module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    vars(module).update(namespace, __file__=path)
    importlib.invalidate_caches()
    # Dataclasses, Triton and torch.compile look a function's module up by its name.
    sys.modules[name] = module
    try:
        with blaming(Location(path), "importing the file"), siblings_of(path):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
