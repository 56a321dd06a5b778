"""The factorisations and solves of `jax.lax.linalg` that scripts call directly."""

from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext import linalg
from ebbtide._ext import scipy as ops
from ebbtide.scipy.linalg import solve_triangular

__all__ = ["cholesky", "eigh", "lu", "qr", "svd", "triangular_solve", "tridiagonal_solve"]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    return as_array(jnp.linalg.cholesky(x, symmetrize_input=symmetrize_input))


def eigh(
    x: Any, *, lower: bool = True, symmetrize_input: bool = True, sort_eigenvalues: bool = True
) -> tuple[Array, Array]:
    """The eigenvectors and then the eigenvalues, which always rise."""
    values, vectors = linalg.eigh(x, not lower, symmetrize_input)
    return vectors, values


def lu(x: Any) -> tuple[Array, ...]:
    """L and U in one square matrix, the pivots, and the permutation."""
    return linalg.lu_factor(x)


def qr(x: Any, *, full_matrices: bool = True) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(x, "complete" if full_matrices else "reduced"))


def svd(x: Any, *, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return jnp.linalg.svd(x, full_matrices, compute_uv)


def tridiagonal_solve(dl: Any, d: Any, du: Any, b: Any) -> Array:
    """Row i of the matrix is dl[i], d[i], du[i], and b is (..., n, k)."""
    return ops.tridiagonal_solve(dl, d, du, b)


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
