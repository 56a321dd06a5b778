"""Digests that tell one sweep from another, and stay the same from one process to the next.

They are stored, so a change here is a change of the journal's format. Pickles would not serve:
they vary with hash seeds and object identity, and name a function without its code.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ebbtide import _core
from ebbtide._jit import Decorator, Jitted

_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes, range, np.dtype)
VALUES = (*_ATOMS, tuple, np.ndarray, np.generic, _core.Array)


def closed_over(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            values[name] = cell.cell_contents
    return values


def _parameters(function: FunctionType) -> list[Any]:
    """Mutable containers are left out: they are more often counters and logs than parameters."""
    kinds = (*VALUES, FunctionType, Jitted)
    return [value if isinstance(value, kinds) else None for value in closed_over(function).values()]


def _parts(x: Any) -> Any:
    """What identifies x, in simpler terms."""
    if isinstance(x, Jitted):
        return x._function
    if isinstance(x, Decorator):  # It may pickle by name, which would leave its code out.
        return [(x._function,)]
    if isinstance(x, FunctionType):
        if _is_ours(x):  # Its code varies by release.
            return x.__name__, _parameters(x)
        return x.__qualname__, x.__code__, x.__defaults__, x.__kwdefaults__, _parameters(x)
    if isinstance(x, CodeType):
        return x.co_code, x.co_names, x.co_consts
    if isinstance(x, MethodType):
        return x.__func__, x.__self__
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    if isinstance(x, type | ModuleType):
        return x.__name__
    if isinstance(x, os.PathLike):
        return os.fspath(x)
    if "pandas" in sys.modules and hasattr(x, "to_numpy"):
        return x.to_numpy(), [list(axis) for axis in getattr(x, "axes", ())]
    try:
        reduced = x.__reduce_ex__(4)
    except Exception:
        return getattr(x, "__dict__", None)
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _is_ours(x: Any) -> bool:
    if isinstance(x, FunctionType):
        return bool(x.__globals__.get("__name__", "").startswith("ebbtide."))
    return any(kind.__module__.startswith("ebbtide.") for kind in type(x).__mro__)


def _digest(x: Any, enclosing: set[int], in_outline: bool) -> bytes:
    def digest(part: Any) -> bytes:
        return _digest(part, enclosing, in_outline)

    if isinstance(x, _core.Array):
        x = np.asarray(_core.retype(x, _core.Array))
    if id(x) in enclosing:
        return b"cycle"
    if in_outline and _is_ours(x) and not isinstance(x, Decorator):
        return digest(getattr(x, "__wrapped__", None))
    enclosing.add(id(x))
    if isinstance(x, np.ndarray | np.generic):
        elements = digest(x.tolist()) if x.dtype.hasobject else x.tobytes()
        pieces = [f"{x.dtype}{x.shape}".encode(), elements]
    elif isinstance(x, _ATOMS):
        pieces = [x if isinstance(x, bytes) else ascii(x).encode()]
    elif isinstance(x, list | tuple):
        pieces = [digest(item) for item in x]
    elif isinstance(x, set | frozenset | Mapping):
        entries = x.items() if isinstance(x, Mapping) else x
        pieces = sorted(digest(entry) for entry in entries)
    else:
        pieces = [digest(_parts(x))]
    enclosing.remove(id(x))
    return hashlib.sha256(b"\0".join([type(x).__name__.encode(), *pieces])).digest()


def fingerprint(x: Any) -> str:
    return _digest(x, set(), False).hex()


def outline(x: Any) -> str:
    """Leaves out Ebbtide's own objects, such as samplers, whose insides vary by release."""
    return _digest(x, set(), True).hex()


@functools.cache
def release() -> str:
    """Changes whenever those insides may have."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return fingerprint([source.read_bytes() for source in sources])
