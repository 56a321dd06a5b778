"""Densities and distribution functions, as in `jax.scipy.stats`."""

import sys as _sys
from typing import Any

from ebbtide import numpy as _jnp
from ebbtide._core import Array
from ebbtide.scipy.stats import dirichlet, multinomial, multivariate_normal
from ebbtide.scipy.stats._family import Family as _Family
from ebbtide.scipy.stats._laws import LAWS as _LAWS

_FAMILIES = {name: _Family(name, law) for name, law in _LAWS.items()}
globals().update(_FAMILIES)
# They are modules in JAX, so scripts may import from them.
_sys.modules.update({family.__name__: family for family in _FAMILIES.values()})

__all__ = ["dirichlet", "multinomial", "multivariate_normal", "sem", *_FAMILIES]


def sem(a: Any, axis: int | None = 0, ddof: int = 1, *, keepdims: bool = False) -> Array:
    """The standard error of the mean."""
    return _jnp.std(a, axis, ddof=ddof, keepdims=keepdims) / _jnp.size(a, axis) ** 0.5


def __getattr__(name: str) -> Any:
    raise AttributeError(f"{__name__} (jax.scipy.stats) does not provide {name!r}")
