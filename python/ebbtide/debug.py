"""Looking at values from inside traced code."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ebbtide._core import Array, is_tracing
from ebbtide._transforms.arguments import require_callable
from ebbtide._transforms.callbacks import call_back_on_leaves

__all__ = ["callback", "print"]


def callback(
    callback: Callable[..., Any],
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> None:
    """Calls a Python function with the values of the arguments when the program gets here.

    Calls are always in order. Under `vmap` there is one for each member, and under `grad` one in
    the forward pass. Leaves that are not arrays are passed as they are.
    """
    require_callable(callback, "debug.callback")

    def call(positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        callback(*positional, **keywords)

    if is_tracing():
        is_array = lambda leaf: isinstance(leaf, Array | np.ndarray)
        call_back_on_leaves(call, None, (args, kwargs), is_array, effect=True)
    else:
        callback(*args, **kwargs)


def print(
    fmt: str, *args: Any, ordered: bool = False, partitioned: bool = False, **kwargs: Any
) -> None:
    """Prints `fmt.format(*args, **kwargs)` when the program gets here; see `callback`."""
    if not isinstance(fmt, str):
        raise TypeError(
            f"debug.print takes a format such as 'x = {{}}' first, not {type(fmt).__name__}"
        )

    def write(positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        sys.stdout.write(fmt.format(*positional, **keywords) + "\n")

    callback(write, args, kwargs)
