"""Fails if a module of the Python package imports from a layer that it may not use, or closes a circle.

Usage: check_imports.py PACKAGE_FOLDER. Imports within functions, and those only for types, count too.
"""

import ast
import graphlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder of the package, and those that it may use. The public modules, at the top, may use any.
LAYERS = {
    "_engine": [],
    "_formulas": ["_engine"],
    "_torch_ops": ["_engine", "_formulas"],
    "_user_op": ["_engine"],
    "_providers": ["_engine", "_formulas", "_user_op"],
    "_problem_files": ["_engine", "_formulas", "_user_op", "_providers"],
    "_run": ["_engine", "_formulas", "_user_op", "_providers", "_problem_files"],
}


def imports_of(module: str, modules: dict[str, Path]) -> Iterator[str]:
    file = modules[module]
    parent = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else source for name in names)


def faults_in(package: Path) -> Iterator[str]:
    modules = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted(package.rglob("*.py"))
    }
    layers = {name: name.split(".")[1] if "." in name else "the top" for name in modules}
    graph = {name: modules.keys() & imports_of(name, modules) for name in modules}
    for name, file in modules.items():
        layer = layers[name]
        if layer in LAYERS:
            for used in sorted(used for used in graph[name] if layers[used] not in (layer, *LAYERS[layer])):
                yield f"{file} imports {used}, but the layer {layer} may not use {layers[used]}"
        elif layer.startswith("_") and layer != "__main__":
            yield f"{file} is private, so it belongs in one of {', '.join(LAYERS)}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"these modules import each other in a circle: {', '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]).resolve())) or 0)
