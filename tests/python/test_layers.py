"""Each layer of the C library includes only itself and those that it may stand on, and
the parts of the Python package import each other in one direction."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORE = ["base", "graph", "transform", "rewrite", "compile", "backend", "runtime"]
LAYERS = [*CORE, "analysis", "ops", "special", "linalg", "sparse", "random", "optim", "linop"]
LAYERS += ["dist", "sde", "diffeq", "infer", "gp"]
INCLUDE = re.compile(r'^#include "(\w+)/(\S+)"', re.MULTILINE)
EXPORT = re.compile(r"^EBB_API[^;(]*?\b(ebb_\w+)\s*\(", re.MULTILINE)
DEFINITION = re.compile(r"^(?!static)\w[^;(\n]*?\b(ebb_\w+)\([^;{]*\{", re.MULTILINE)


def sources_of(layer):
    return sorted((ROOT / "src" / layer).rglob("*.[ch]"))


@pytest.fixture(scope="module")
def layer_of_header():
    """A public header belongs to the lowest layer that defines any of its functions."""
    defined = {
        name: layer
        for layer in LAYERS
        for source in sources_of(layer)
        for name in DEFINITION.findall(source.read_text())
    }
    return {
        header.name: min(
            (defined[name] for name in EXPORT.findall(header.read_text()) if name in defined),
            key=LAYERS.index,
            default="base",
        )
        for header in (ROOT / "include" / "ebbtide").glob("*.h")
    }


def test_every_folder_is_a_layer():
    assert {folder.name for folder in (ROOT / "src").iterdir()} <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_depend_one_way(layer, layer_of_header):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    if layer not in CORE:
        allowed = [name for name in allowed if name not in ("compile", "backend")]
    upward = [
        f"{source.relative_to(ROOT)} includes {folder}/{name}"
        for source in sources_of(layer)
        for folder, name in INCLUDE.findall(source.read_text())
        if (layer_of_header[name] if folder == "ebbtide" else folder) not in allowed
    ]
    assert not upward


PYTHON_PARTS = {
    "module",
    "optim",
    "linop",
    "nonlinear",
    "_tensors",
    "diffeq",
    "sde",
    "ppl",
    "gp",
    "compat",
    "_sweep",
    "_cli",
}
# These gather names from several parts. Whatever else is in none of them is the core.
FRONT_DOORS = {"__init__", "__main__", "experimental"}


def imported_names(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
            yield from (".".join([*prefix, alias.name]) for alias in node.names)


def test_python_parts_depend_one_way():
    needs = {"core": set()} | {part: {"core"} for part in PYTHON_PARTS}
    for source in PACKAGE.rglob("*.py"):
        top = source.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if top not in FRONT_DOORS:
            ours = (name for name in imported_names(source) if name.startswith("ebbtide."))
            parts = {name.split(".")[1] for name in ours} & PYTHON_PARTS - {top}
            needs[top if top in PYTHON_PARTS else "core"] |= parts
    assert next(graphlib.TopologicalSorter(needs).static_order()) == "core"


PACKAGE = ROOT / "python" / "ebbtide"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(node, is_put_off=False):
    """Each module of ours that is imported, and whether that is put off: to a call, or for ever,
    as under TYPE_CHECKING."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
        for alias in node.names:
            whole = ".".join([*prefix, alias.name])
            name = whole if whole in MODULES else whole.rpartition(".")[0]
            if name in MODULES and whole != "ebbtide._core":
                yield name, is_put_off
    else:
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for child in ast.iter_child_nodes(node):
            yield from imports(child, is_put_off or is_for_types or type(node) is ast.FunctionDef)


@pytest.fixture(scope="module")
def imported():
    return {name: set(imports(ast.parse(path.read_text()))) for name, path in MODULES.items()}


def test_python_modules_have_no_import_cycle(imported):
    needs = {name: {other for other, _ in found} for name, found in imported.items()}
    assert set(graphlib.TopologicalSorter(needs).static_order()) == set(MODULES)


def test_an_import_that_is_put_off_saves_some_loading(imported):
    def loaded_with(name, loaded):
        if name and name not in loaded:
            loaded.add(name)
            at_once = (other for other, is_put_off in imported[name] if not is_put_off)
            for other in (name.rpartition(".")[0], *at_once):
                loaded_with(other, loaded)
        return loaded

    needless = [
        f"{name} imports {other}"
        for name, found in imported.items()
        for other, is_put_off in found
        if is_put_off and other in loaded_with(name, set())
    ]
    assert not needless
