"""The factorisation and solves of `jax.lax.linalg` that scripts call directly."""

from typing import Any

from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._tracing import staged
from ebbtide._transforms.common import at_user_line
from ebbtide.errors import ShapeError
from ebbtide.lax._control import scan
from ebbtide.scipy.linalg import solve_triangular

__all__ = ["cholesky", "triangular_solve", "tridiagonal_solve"]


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


def _eliminate(above: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, Any]:
    lower, diagonal, upper, right = row
    pivot = diagonal - lower * above[0]
    reduced = upper / pivot, (right - lower * above[1]) / pivot
    return reduced, reduced


def _substitute(below: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
    x = row[1] - row[0] * below
    return x, x


def tridiagonal_solve(dl: Any, d: Any, du: Any, b: Any) -> Array:
    """The x of a x = b, for diagonals [..., n] and b [..., n, k]. dl[0] and du[-1] are unused.

    It does not pivot, so `a` should be diagonally dominant or positive definite.
    """
    parts = [as_array(x) for x in (dl, d, du, b)]
    if parts[3].ndim < 2 or any(x.shape != parts[3].shape[:-1] for x in parts[:3]):
        raise ShapeError(
            "tridiagonal_solve needs three diagonals [..., n] and b [..., n, k], not "
            f"{', '.join(str(x.shape) for x in parts)}{at_user_line()}"
        )

    def build() -> Array:
        dtype = jnp.result_type(*parts, 1.0)
        columns = [*[x[..., None] for x in parts[:3]], parts[3]]
        rows = tuple(jnp.moveaxis(x.astype(dtype), -2, 0) for x in columns)
        zeros = tuple(jnp.zeros(x.shape[1:], dtype) for x in rows[2:])
        _, reduced = scan(_eliminate, zeros, rows)
        return jnp.moveaxis(scan(_substitute, zeros[1], reduced, reverse=True)[1], 0, -2)

    return staged(None, build)
