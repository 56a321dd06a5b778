"""Tells the user's own modules from Python's, Ebbtide's and those of installed libraries."""

import builtins
import importlib.util
import sys
import sysconfig
from pathlib import Path

from ebbtide._core import Array


def is_users_file(file: str) -> bool:
    path = Path(file)
    for folder in path.parents:
        if folder.name in ("site-packages", "dist-packages"):
            # pip leaves this record of what it took from a folder or repository, not from an index.
            package = path.relative_to(folder).parts[0].partition(".")[0]
            return any(folder.glob(f"{package}-*.dist-info/direct_url.json"))
    return not path.is_relative_to(sysconfig.get_path("stdlib"))


def is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "ebbtide"


def _is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package in ("__main__", "__mp_main__"):
        return True
    module = sys.modules.get(package)
    if is_ours(package) or is_ours(type(module).__module__):  # The latter stands in for a peer.
        return False
    if module is None:
        spec = importlib.util.find_spec(package) if package else None
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    else:
        places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    file = next((place for place in places if place and Path(place).is_absolute()), None)
    return is_users_file(file) if file else package not in sys.stdlib_module_names


class Origins:
    def __init__(self) -> None:
        self._known: dict[str, bool] = {}

    def is_users(self, module: str) -> bool:
        if module not in self._known:
            self._known[module] = _is_users_module(module)
        return self._known[module]

    def is_users_class(self, kind: type) -> bool:
        if kind is Array or not is_written_in_python(kind):  # Array may go by JAX's name.
            return False
        if kind.__module__ == "builtins":  # So is a class that `exec` made in a nameless module.
            return not hasattr(builtins, kind.__name__)
        return self.is_users(str(kind.__module__))


def is_written_in_python(kind: type) -> bool:
    immutable, on_heap = 1 << 8, 1 << 9
    return kind.__flags__ & (immutable | on_heap) == on_heap
