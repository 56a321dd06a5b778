"""LU factors of matrices of any shape."""

from typing import Any

import ebbtide.numpy as jnp
from ebbtide._core import Array
from ebbtide._ext import linalg
from ebbtide._transforms.control import scan


def packed_lu(a: Any) -> tuple[Array, ...]:
    """L and U in one matrix, the pivots, and the order of the rows."""
    a = linalg.as_matrices(a, "lu")
    if a.shape[-2] == a.shape[-1]:
        return linalg.lu_factor(a)
    return tuple(jnp.vectorize(_rectangular, signature="(m,n)->(m,n),(k),(m)")(a))


def _rectangular(a: Array) -> tuple[Array, Array, Array]:
    rows, columns = (jnp.arange(size, dtype="int32") for size in a.shape)

    def eliminate(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        a, order = state
        sizes = abs(a[:, k].real) + abs(a[:, k].imag)  # LAPACK's measure.
        pivot = jnp.where(rows >= k, sizes, -1).argmax().astype("int32")
        swapped = rows.at[k].set(pivot).at[pivot].set(k)
        a, below = a[swapped], (rows > k)[:, None]
        multiples = (a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k]))[:, None]
        a = jnp.where(below & (columns > k), a - multiples * a[k], a)
        return (jnp.where(below & (columns == k), multiples, a), order[swapped]), pivot

    steps = rows[: len(columns)]
    (factors, order), pivots = scan(eliminate, (a, rows), steps) if a.size else ((a, rows), steps)
    return factors, pivots, order
