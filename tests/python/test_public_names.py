"""Every public module says what it exports, and what has been released stays."""

import importlib
import pickle
import pkgutil
import re
from pathlib import Path

import ebbtide

# Each entry is a module and its names. It goes on in indented lines.
RELEASED = Path(__file__).parents[1] / "packaging" / "released-python-names.txt"


def test_public_modules_list_their_names():
    found = pkgutil.walk_packages(ebbtide.__path__, "ebbtide.")
    for module in (importlib.import_module(m.name) for m in found if "._" not in m.name):
        is_namespace = not any(
            callable(value) for name, value in vars(module).items() if not name.startswith("_")
        )
        assert is_namespace or hasattr(module, "__all__"), module
        assert [name for name in getattr(module, "__all__", ()) if not hasattr(module, name)] == []


def test_released_names_are_still_exported():
    for path, *names in map(str.split, re.split(r"\n(?=\S)", RELEASED.read_text())):
        exported = getattr(importlib.import_module(path), "__all__", ())
        assert set(names) - set(exported) == set(), path


def test_functions_pickled_from_their_former_modules_load():
    for place in (
        "numpy._joining.pad",
        "numpy._sampled.polyval",
        "optim._base.chain",
        "diffeq._solution.is_okay",
    ):
        package, module, name = place.split(".")
        loaded = pickle.loads(f"cebbtide.{package}.{module}\n{name}\n.".encode())
        assert loaded is getattr(importlib.import_module(f"ebbtide.{package}"), name)
