"""`ebbtide check`: the peers' names that a script uses and we lack, found without running it."""

import argparse
import ast
import importlib.util
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ebbtide._cli import UsageError
from ebbtide.compat._finder import COMPANIONS, PACKAGES, stand_in

_NOTEBOOK_ONLY = re.compile(r"^([ \t]*)[%!].*$", re.MULTILINE)


def _cells(path: Path) -> Iterator[tuple[str, str]]:
    """The pieces of code in a file, each with the text that names it."""
    text = importlib.util.decode_source(path.read_bytes())
    if path.suffix != ".ipynb":
        yield str(path), text
        return
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        source = "".join(cell.get("source", ""))
        if cell.get("cell_type") == "code" and not source.lstrip().startswith("%%bash"):
            yield f"{path}:cell {number}", _NOTEBOOK_ONLY.sub(r"\1pass", source)


def _imports(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """(the name bound, what it stands for, the full name imported)"""
    if isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield alias.asname or package, alias.name if alias.asname else package, alias.name
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        for alias in node.names:
            full = node.module if alias.name == "*" else f"{node.module}.{alias.name}"
            yield alias.asname or alias.name, full, full


def _dotted(node: ast.AST, bound: dict[str, str]) -> str | None:
    if isinstance(node, ast.Attribute):
        base = _dotted(node.value, bound)
        return base and f"{base}.{node.attr}"
    return bound.get(node.id) if isinstance(node, ast.Name) else None


def _uses(tree: ast.AST, bound: dict[str, str]) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        for name, meaning, imported in _imports(node):
            bound[name] = meaning
            yield getattr(node, "lineno", 0), imported
    for node in ast.walk(tree):
        is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
        if is_read and (dotted := _dotted(node, bound)):
            yield getattr(node, "lineno", 0), dotted


def _missing_part(name: str) -> str | None:
    """The shortest prefix of a dotted name that we lack."""
    parts = name.split(".")
    if parts[0] not in PACKAGES and parts[0] not in COMPANIONS:
        return None
    found: Any = None
    module: ModuleType | None = None
    for count, part in enumerate(parts, 1):
        prefix = ".".join(parts[:count])
        # A name such as jax.config is both an object and a module.
        holders = [
            holder for holder in (found, module) if holder is not None and hasattr(holder, part)
        ]
        module = stand_in(prefix) if module or count == 1 else None
        found = getattr(holders[0], part) if holders else module
        if not holders and not module:
            return prefix
    return None


def missing_names(path: Path) -> dict[str, str]:
    """Each name that we lack, with the place where it is first used."""
    missing: dict[str, str] = {}
    bound: dict[str, str] = {}
    for label, source in _cells(path):
        for line, name in sorted(_uses(ast.parse(source, label), bound)):
            if part := _missing_part(name):
                missing.setdefault(part, f"{label}:{line}")
    return missing


def main(options: argparse.Namespace) -> int:
    count = 0
    for script in options.scripts:
        try:
            missing = missing_names(Path(script))
        except OSError as error:
            raise UsageError(f"can't open file {script!r}: {error.strerror}") from None
        except (SyntaxError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{script!r} is neither Python nor a notebook: {error}") from None
        for name, place in missing.items():
            print(f"{place}: {name} is not provided")
        count += len(missing)
    if not count:
        print("Every name is provided. Methods and keyword arguments are not checked.")
    return 1 if count else 0
