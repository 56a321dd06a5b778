"""Iterative solvers for a matrix, or for a linear function of pytrees."""

import functools
from collections.abc import Callable
from typing import Any

from ebbtide import lax
from ebbtide import numpy as jnp
from ebbtide._core import Array, as_array
from ebbtide._pytree import tree_leaves, tree_map
from ebbtide._tracing import staged
from ebbtide._transforms.common import at_user_line
from ebbtide._transforms.linear import linear_transpose
from ebbtide._types import PyTree
from ebbtide.errors import ShapeError

__all__ = ["bicgstab", "cg"]

Linear = Callable[[PyTree], PyTree]


def _dot(x: PyTree, y: PyTree) -> Any:
    return sum(map(jnp.vdot, tree_leaves(x), tree_leaves(y)))


def _step(x: PyTree, size: Array, direction: PyTree) -> PyTree:
    return tree_map(lambda start, slope: start + size.astype(slope.dtype) * slope, x, direction)


def _ratio(top: Array, bottom: Array) -> Array:
    """Zero where the method has already hit the solution."""
    return jnp.where(bottom == 0, 0, top / bottom)


def _as_function(operator: Any) -> Linear:
    if operator is None:
        return lambda x: x
    if callable(operator):
        return operator  # type: ignore[no-any-return]
    matrix = as_array(operator)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ShapeError(f"the matrix must be square, but has shape {matrix.shape}{at_user_line()}")
    return lambda x: matrix @ x


def _conjugate_gradients(A: Linear, M: Linear, x: PyTree, r: PyTree, goes_on: Any) -> PyTree:
    def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, r, x, p, energy = state
        image = A(p)
        size = energy / _dot(p, image)
        r = _step(r, -size, image)
        z = M(r)
        new_energy = _dot(r, z)
        return count + 1, r, _step(x, size, p), _step(z, new_energy / energy, p), new_energy

    z = M(r)
    return lax.while_loop(goes_on, iterate, (0, r, x, z, _dot(r, z)))[2]


def _stabilised_biconjugate(
    A: Linear, M: Linear, x: PyTree, shadow: PyTree, goes_on: Any
) -> PyTree:
    """Van der Vorst (1992)."""

    def iterate(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, r, x, p, rho = state
        y = M(p)
        v = A(y)
        alpha = _ratio(rho, _dot(shadow, v))
        s = _step(r, -alpha, v)
        z = M(s)
        t = A(z)
        omega = _ratio(_dot(t, s), _dot(t, t))
        r = _step(s, -omega, t)
        new_rho = _dot(shadow, r)
        p = _step(r, _ratio(new_rho * alpha, rho * omega), _step(p, -omega, v))
        return count + 1, r, _step(_step(x, alpha, y), omega, z), p, new_rho

    return lax.while_loop(goes_on, iterate, (0, shadow, x, shadow, _dot(shadow, shadow)))[2]


def _solve(
    method: Callable[..., PyTree],
    A: Any,
    b: PyTree,
    x0: PyTree,
    tolerances: tuple[Any, Any],
    maxiter: Any,
    M: Any,
) -> tuple[PyTree, None]:
    matvec, precondition = _as_function(A), _as_function(M)
    symmetric = method is _conjugate_gradients

    def iterated(transposed: bool, linear: Linear, y: PyTree) -> PyTree:
        most = 10 * sum(x.size for x in tree_leaves(y)) if maxiter is None else maxiter

        def goes_on(state: tuple[Any, ...]) -> Any:
            return (state[0] < most) & (_dot(state[1], state[1]) > enough)

        enough = jnp.maximum(tolerances[0] ** 2 * _dot(y, y), tolerances[1] ** 2)
        inverse = precondition
        if transposed and not symmetric:
            inverse = lambda r: linear_transpose(precondition, r)(r)[0]
        if x0 is None or transposed:
            return method(linear, inverse, tree_map(jnp.zeros_like, y), y, goes_on)
        x = tree_map(lambda guess, like: jnp.asarray(guess, like.dtype), x0, y)
        return method(linear, inverse, x, tree_map(jnp.subtract, y, linear(x)), goes_on)

    def build() -> PyTree:
        floats = tree_map(lambda x: as_array(x) * 1.0, b)
        solve, transpose_solve = (functools.partial(iterated, side) for side in (False, True))
        return lax.custom_linear_solve(matvec, floats, solve, transpose_solve, symmetric)

    return staged(A if callable(A) else None, build), None


def cg(
    A: Any,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[PyTree, None]:
    """(x, None), where A x = b for a symmetric positive definite A. M approximates A's inverse.

    It stops once |b - A x| <= max(tol |b|, atol), or after `maxiter` iterations.
    """
    return _solve(_conjugate_gradients, A, b, x0, (tol, atol), maxiter, M)


def bicgstab(
    A: Any,
    b: PyTree,
    x0: PyTree = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[PyTree, None]:
    """As `cg`, for an A that need not be symmetric."""
    return _solve(_stabilised_biconjugate, A, b, x0, (tol, atol), maxiter, M)
