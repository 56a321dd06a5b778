"""What a function reads beside its arguments. A change here may be harmless, such as a mended
helper or the time of day, so it gives a warning where a changed function gives an error."""

import argparse
import dataclasses
import functools
import inspect
import os
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from ebbtide import _core
from ebbtide._jit import Decorator
from ebbtide._sweep.fingerprint import VALUES, closed_over, fingerprint

DEEPEST_DATA = 8


def _is_data(x: Any, depth: int = 0) -> bool:
    if isinstance(x, (*VALUES, os.PathLike)) and not isinstance(x, tuple):
        return True
    if isinstance(x, argparse.Namespace | SimpleNamespace) or dataclasses.is_dataclass(type(x)):
        x = getattr(x, "__dict__", None)
    if not isinstance(x, dict | list | tuple | set | frozenset) or depth == DEEPEST_DATA:
        return False
    return all(_is_data(part, depth + 1) for part in (x.items() if isinstance(x, dict) else x))


def _plain_function(x: Any) -> FunctionType | None:
    if isinstance(x, functools.partial):
        return _plain_function(x.func)
    if isinstance(x, MethodType):
        return _plain_function(x.__func__)
    x = inspect.unwrap(x) if isinstance(x, FunctionType | Decorator) and callable(x) else x
    return x if isinstance(x, FunctionType) else None


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def surroundings(function: Any) -> dict[str, str]:
    """Digests of the data and helpers that it reaches within its own module, by name."""
    found = {"the width of floats": fingerprint(_core.x64_enabled())}
    first = _plain_function(function)
    waiting = [first] if first else []
    while waiting:
        f = waiting.pop()
        read = {
            name: f.__globals__[name] for name in _names_in(f.__code__) if name in f.__globals__
        }
        for name, value in (read | closed_over(f)).items():
            if name in found:
                continue
            helper = _plain_function(value)
            if helper and helper.__globals__ is f.__globals__:
                found[name] = fingerprint(helper.__code__)
                waiting.append(helper)
            elif _is_data(value):
                found[name] = fingerprint(value)
    return found


def changes(before: dict[str, str], now: dict[str, str]) -> list[str]:
    """A container that began empty is a log or a cache, not a parameter."""
    empty = [fingerprint(kind()) for kind in (list, dict, set)]
    return sorted(name for name in now if before[name] not in (now[name], *empty))
