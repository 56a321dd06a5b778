"""Element types, with the interface of `jax.dtypes`."""

from typing import Any

import numpy as np

from ebbtide._core import canonical_dtype
from ebbtide.numpy import finfo, iinfo, issubdtype, result_type

__all__ = ["canonicalize_dtype", "finfo", "iinfo", "issubdtype", "result_type"]


def canonicalize_dtype(dtype: Any) -> np.dtype[Any]:
    """The element type that arrays get when `dtype` is asked for: 32 bits unless x64 is on."""
    return canonical_dtype(dtype)
