"""The factorisations and solves of `jax.lax.linalg` that scripts call directly."""

import functools
from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._ext import linalg
from ebbtide._ext import scipy as ops
from ebbtide._transforms.control import fori_loop, scan
from ebbtide.scipy.linalg import qr as scipy_qr
from ebbtide.scipy.linalg import schur as scipy_schur
from ebbtide.scipy.linalg import solve_triangular

__all__ = [
    "cholesky",
    "cholesky_update",
    "eig",
    "eigh",
    "householder_product",
    "lu",
    "lu_pivots_to_permutation",
    "ormqr",
    "qr",
    "schur",
    "svd",
    "symmetric_product",
    "triangular_solve",
    "tridiagonal_solve",
]


def cholesky(x: Any, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular L for which `L @ L.T` is the matrix."""
    return as_array(jnp.linalg.cholesky(x, symmetrize_input=symmetrize_input))


def cholesky_update(r_matrix: Any, w_vector: Any) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`."""
    r = jnp.linalg.qr(jnp.vstack([jnp.triu(r_matrix), w_vector]), "r")
    return jnp.where(jnp.diag(r)[:, None] < 0, -r, r)


def symmetric_product(
    a_matrix: Any,
    c_matrix: Any,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha a @ a.T + beta c`. With `symmetrize_output`, its lower triangle is mirrored."""
    a = as_array(a_matrix)
    total = alpha * (a @ a.mT) + beta * as_array(c_matrix)
    return jnp.tril(total) + jnp.tril(total, -1).mT if symmetrize_output else total


def schur(x: Any, *, compute_schur_vectors: bool = True) -> list[Array]:
    """The Schur form, and then its vectors if they are asked for."""
    return list(scipy_schur(x)[: 1 + compute_schur_vectors])


def eig(
    x: Any,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
) -> list[Array]:
    """The eigenvalues, and then the left and the right eigenvectors if they are asked for."""
    values, right = linalg.eig(x)
    results = [values]
    if compute_left_eigenvectors:
        left = linalg.inv(right).mT.conj()
        largest = jnp.take_along_axis(left, jnp.argmax(abs(left), -2, keepdims=True), -2)
        results.append(left / (jnp.sign(largest) * jnp.linalg.norm(left, axis=-2, keepdims=True)))
    return [*results, right] if compute_right_eigenvectors else results


def eigh(
    x: Any,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
) -> tuple[Array, Array]:
    """The eigenvectors and then the eigenvalues, which always rise."""
    values, vectors = linalg.eigh(x, not lower, symmetrize_input)
    chosen = slice(*subset_by_index or [None])
    return vectors[..., chosen], values[..., chosen]


def lu(x: Any) -> tuple[Array, ...]:
    """L and U in one matrix, the pivots, and the permutation."""
    return linalg.lu_factor(x)


def lu_pivots_to_permutation(pivots: Any, permutation_size: int) -> Array:
    """The order of the rows after row i has changed places with row `pivots[i]`, for each i."""
    return jnp.vectorize(functools.partial(_swapped, permutation_size), signature="(k)->(n)")(
        pivots
    )


def _swapped(size: int, pivots: Array) -> Array:
    def swap(i: Array, order: Array) -> Array:
        return order.at[i].set(order[pivots[i]]).at[pivots[i]].set(order[i])

    first = jnp.arange(size, dtype="int32")
    return as_array(fori_loop(0, len(pivots), swap, first)) if len(pivots) else first


def ormqr(a: Any, taus: Any, c: Any, *, left: bool = True, transpose: bool = False) -> Array:
    """Q c, or c Q, for the Q whose reflections lie below the diagonal of `a`; or its adjoint's."""
    a, taus, c = as_array(a), as_array(taus), as_array(c)
    if not left:
        return ormqr(a, taus, c.mT.conj(), transpose=not transpose).mT.conj()
    count = taus.shape[-1]
    vectors = jnp.tril(a[..., :count], -1) + jnp.eye(a.shape[-2], count, dtype=a.dtype)

    def reflect(c: Array, reflection: tuple[Array, Array]) -> tuple[Array, None]:
        v, tau = reflection[0][..., None], reflection[1][..., None, None]
        return c - (tau.conj() if transpose else tau) * v * (v.mT.conj() @ c), None

    reflections = jnp.moveaxis(vectors, -1, 0), jnp.moveaxis(taus, -1, 0)
    return as_array(scan(reflect, c, reflections, reverse=not transpose)[0])


def householder_product(a: Any, taus: Any) -> Array:
    """The first columns of that Q, as many as `a` has."""
    a = as_array(a)
    return ormqr(
        a, taus, jnp.broadcast_to(jnp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype), a.shape)
    )


def qr(x: Any, *, pivoting: bool = False, full_matrices: bool = True) -> tuple[Array, ...]:
    """Orthonormal columns Q and an upper triangular R whose product is the matrix."""
    return scipy_qr(x, mode="full" if full_matrices else "economic", pivoting=pivoting)


def svd(x: Any, *, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """The singular value decomposition, with the values in falling order."""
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
    a, b = jnp.conj(a) if conjugate_a else a, as_array(b)
    flips = not left_side and b.ndim == jnp.ndim(a)
    transposes = int(transpose_a == left_side)
    x = solve_triangular(a, b.mT if flips else b, transposes, lower, unit_diagonal)
    return x.mT if flips else x
