"""The factorisation and solves of `jax.lax.linalg` that scripts call directly."""

from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide.scipy.linalg import solve_triangular

__all__ = ["cholesky", "triangular_solve"]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    return as_array(jnp.linalg.cholesky(x, symmetrize_input=symmetrize_input))


def triangular_solve(
    a: Any,
    b: Any,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The x of a x = b with `left_side`, and otherwise of x a = b."""
    b = as_array(b)
    flips = not left_side and b.ndim == jnp.ndim(a)
    transposes = int(transpose_a == left_side)
    x = solve_triangular(a, b.mT if flips else b, transposes, lower, unit_diagonal)
    return x.mT if flips else x
