"""`ebbtide check`: the peers' names that a script uses and we lack, found without running it."""

import argparse
import ast
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ebbtide._cli import UsageError
from ebbtide.compat._finder import COMPANIONS, PACKAGES, stand_in

# IPython's own lines: magics that time a statement; other magics, shell commands and help.
_TIMING = re.compile(r"^([ \t]*)%time(?:it)? +(?=[^-\s])", re.MULTILINE)
_NOTEBOOK_ONLY = re.compile(
    r"^([ \t]*)(?:(?:[\w, ]+= *)?(?:%+\w|[!?])(?:.*\\\n)*.*|[\w.]+\?+ *)$", re.MULTILINE
)
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun|memit)")


def _parse_cell(source: str, label: str) -> ast.AST:
    try:
        return ast.parse(source, label)
    except SyntaxError:
        python = _NOTEBOOK_ONLY.sub(
            lambda match: f"{match[1]}pass" + "\n" * match[0].count("\n"),
            _TIMING.sub(r"\1", source),
        )
        return ast.parse(python, label)


def _trees(path: Path) -> Iterator[tuple[str, ast.AST]]:
    """The pieces of code in a file, each with the text that names it."""
    if path.suffix.lower() != ".ipynb":
        yield str(path), ast.parse(path.read_bytes(), path)
        return
    for number, cell in enumerate(json.loads(path.read_bytes())["cells"], 1):
        source, label = "".join(cell.get("source", "")), f"{path}:cell {number}"
        if cell.get("cell_type") == "code" and not _OTHER_LANGUAGE.match(source):
            try:
                yield label, _parse_cell(source, label)
            except SyntaxError as error:
                print(
                    f"{label}:{error.lineno}: this cell is not checked: {error.msg}",
                    file=sys.stderr,
                )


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
    for label, tree in _trees(path):
        for line, name in sorted(_uses(tree, bound)):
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
