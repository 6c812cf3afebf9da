"""Packages that a provider needs and the interpreter may lack."""

import importlib
import importlib.util
from typing import Any


def require(module: str, package: str) -> Any:
    """Imports a module, or declines the case with the command that installs it."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise NotImplementedError(f"{module.partition('.')[0]} is not installed: pip install {package}")
    return importlib.import_module(module)
