"""A pickle names a function by the module that defined it, so that module must still find it."""

import importlib
from collections.abc import Callable
from typing import Any


def forwarding(former: str, home: str, names: str) -> Callable[[str], Any]:
    """The `__getattr__` of the module `former`, whose `names` are now in `home`."""

    def find(name: str) -> Any:
        if name not in names.split():
            raise AttributeError(f"module {former!r} has no attribute {name!r}")
        return getattr(importlib.import_module(home), name)

    return find
