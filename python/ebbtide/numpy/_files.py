"""Saving, loading and printing, which NumPy does."""

from typing import Any

import numpy as np
from numpy import (
    array_repr,
    array_str,
    get_printoptions,
    printoptions,
    save,
    savez,
    set_printoptions,
)

from ebbtide._core import as_array

__all__ = [
    "array_repr",
    "array_str",
    "get_printoptions",
    "load",
    "printoptions",
    "save",
    "savez",
    "set_printoptions",
]


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """A file of one numeric array gives an Array. Anything else is as NumPy gives it."""
    found = np.load(file, *args, **kwargs)
    numeric = isinstance(found, np.ndarray) and found.dtype.kind in "biuf"
    return as_array(found) if numeric else found
