"""Finds the helpers that a FlashInfer trace's reference calls, and that the trace leaves out."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib.util
import symtable
from pathlib import Path

from gpubench._problem_files.schema import Code
from gpubench._user_op.digest import names_set
from gpubench._user_op.errors import Place, blaming

_TEMPLATES = Path("flashinfer/trace/templates")
_DEFINING = ast.FunctionDef | ast.Assign | ast.AnnAssign


def _undefined(text: str) -> set[str]:
    def used(table: symtable.SymbolTable) -> set[str]:
        own = {item.get_name() for item in table.get_symbols() if item.is_global() and item.is_referenced()}
        return own.union(*map(used, table.get_children()))

    module = symtable.symtable("from __future__ import annotations\n" + text, "reference", "exec")
    bound = {item.get_name() for item in module.get_symbols() if item.is_assigned() or item.is_imported()}
    return used(module) - bound - set(vars(builtins))


def _folder_for(trace: str) -> Path | None:
    """In the checkout that holds the trace, or else in the installed package, which is not imported."""
    package = importlib.util.find_spec("flashinfer")
    installed = [Path(package.origin).parents[1]] if package and package.origin else []
    roots = [*Path(trace).resolve().parents, *installed]
    return next((root / _TEMPLATES for root in roots if (root / _TEMPLATES).is_dir()), None)


@functools.cache
def _statements(folder: Path) -> dict[Path, dict[str, ast.stmt]]:
    files: dict[Path, dict[str, ast.stmt]] = {}
    for file in sorted(folder.glob("*.py")):
        with blaming(Place(str(file)), "reading the file"):
            body = ast.parse(file.read_bytes(), str(file)).body
        files[file] = {name: item for item in body if isinstance(item, _DEFINING) for name in names_set(item)}
    return files


def missing_helpers(reference: Code, entry: str, trace: str) -> list[tuple[Path, ast.stmt]]:
    """Their statements, each after those that it needs."""
    waiting = sorted(_undefined(reference.text))
    if not waiting:
        return []
    folder = _folder_for(trace)
    files = _statements(folder) if folder else {}
    # Several files may have a helper of one name.
    order = sorted(files, key=lambda file: entry not in files[file])
    known = {name for statement in reference.tree.body for name in names_set(statement)}
    found: list[tuple[Path, ast.stmt]] = []

    def add(name: str) -> bool:
        if name in known:
            return True
        known.add(name)
        file = next((file for file in order if name in files[file]), None)
        if file is not None:
            for needed in sorted(_undefined(ast.unparse(files[file][name]))):
                add(needed)
            found.append((file, files[file][name]))
        return file is not None

    for name in [name for name in waiting if not add(name)][:1]:
        line = next(n.lineno for n in ast.walk(reference.tree) if isinstance(n, ast.Name) and n.id == name)
        advice = "keep the trace in FlashInfer's checkout, or install flashinfer-python"
        raise Place(reference.path, line).error(
            f"it uses `{name}`, which the trace leaves out"
            + (f", and {folder} lacks" if folder else f"; that is in {_TEMPLATES}, so {advice}")
        )
    return found
