"""The package's public modules and callables, for the reference and for its test."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def public_modules(name: str = "ebbtide") -> Iterator[ModuleType]:
    module = importlib.import_module(name)
    if hasattr(module, "__all__"):
        yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not child.name.startswith("_"):
            yield from public_modules(f"{name}.{child.name}")


def callables_of(module: ModuleType) -> dict[str, Any]:
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: member for name, member in members.items() if callable(member)}


def own_docstring(member: Any) -> str:
    """Not one that a class inherits, or that Python made up. Our objects have their classes'."""
    text = vars(member).get("__doc__") if isinstance(member, type) else member.__doc__
    is_made_up = isinstance(member, type) and str(text).partition("(")[0] == member.__name__
    is_python_s = text == type(member).__doc__ and not type(member).__module__.startswith("ebbtide")
    if not isinstance(text, str) or is_made_up or is_python_s:
        return ""
    return inspect.cleandoc(text)
