"""Element types, with the interface of `jax.dtypes`."""

from typing import Any

from ebbtide._core import canonical_dtype
from ebbtide._engine.array_types import KeyType as prng_key
from ebbtide._engine.array_types import extended, float0
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide.errors import TypePromotionError
from ebbtide.numpy import finfo, iinfo, issubdtype, result_type

__all__ = [
    "TypePromotionError",
    "canonicalize_dtype",
    "extended",
    "finfo",
    "float0",
    "iinfo",
    "issubdtype",
    "prng_key",
    "result_type",
]


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> Any:
    """The element type that arrays get when `dtype` is asked for: 32 bits unless x64 is on."""
    return dtype if allow_extended_dtype and isinstance(dtype, prng_key) else canonical_dtype(dtype)


_publish(__name__)
