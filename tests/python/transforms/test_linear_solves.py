"""Iterative solves, whose derivatives are further solves."""

import numpy as np
import pytest

import ebbtide.numpy as jnp
from ebbtide import grad, hessian, jacfwd, jacrev, jit, lax, vmap

rng = np.random.default_rng(0)
GENERAL = rng.normal(size=(5, 5)) + 5 * np.eye(5)
POSITIVE, B = GENERAL @ GENERAL.T, rng.normal(size=5)


def by_iteration(matvec, b, step):
    """Richardson's method, whose loop reverse mode never sees."""

    def iterate(matvec, b):
        return lax.fori_loop(0, 400, lambda _, x: x + step * (b - matvec(x)), jnp.zeros_like(b))

    return lax.custom_linear_solve(matvec, b, iterate, iterate)


def test_solutions_and_their_derivatives():
    inverse, every = np.linalg.inv(GENERAL), jnp.arange(5)
    x = inverse @ B

    def solve(shift, b=B):
        return by_iteration(lambda v: GENERAL @ v + shift * v[every], b, 0.1)

    np.testing.assert_allclose(solve(0.0), x)
    for jacobian in (jacfwd, jacrev):
        np.testing.assert_allclose(jacobian(solve)(0.0), -inverse @ x)
        np.testing.assert_allclose(jacobian(solve, 1)(0.0, B), inverse)
    np.testing.assert_allclose(hessian(solve)(0.0), 2 * inverse @ inverse @ x)
    np.testing.assert_allclose(jit(vmap(solve, (None, 0)))(0.0, np.eye(5)), inverse.T)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("derivative", [grad, jacfwd])
def test_a_custom_solve_with_aux(symmetric, derivative):
    def solution(a):
        def solve(matvec, b):
            return b / lax.stop_gradient(matvec(1.0)), 7

        return lax.custom_linear_solve(lambda x: a * x, a + 6, solve, None, symmetric, True)

    assert solution(2.0) == (4, 7)
    assert derivative(solution, has_aux=True)(2.0) == (-1.5, 7)


@pytest.mark.parametrize("derivative", [jacfwd, jacrev])
def test_an_iterative_solve_gives_the_tangents_of_roots(derivative):
    def root(a):
        def tangent_solve(g, y):
            return by_iteration(g, y, 0.2)

        return lax.custom_root(lambda x: x * x - a, a, lambda f, _: jnp.sqrt(a), tangent_solve)

    a = np.array([[1.0, 4.0], [9.0, 16.0]])
    np.testing.assert_allclose(derivative(lambda a: vmap(root)(a).sum())(a), 0.5 / np.sqrt(a))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("b", [B, GENERAL])
def test_a_triangular_solve_from_either_side(transposed, b):
    factor = np.linalg.cholesky(POSITIVE)
    np.testing.assert_allclose(lax.linalg.cholesky(POSITIVE), factor)
    matrix, options = factor.T if transposed else factor, {"lower": True, "transpose_a": transposed}
    solve = lax.linalg.triangular_solve
    np.testing.assert_allclose(matrix @ solve(factor, b, left_side=True, **options), b)
    np.testing.assert_allclose(solve(factor, b, **options) @ matrix, b)
