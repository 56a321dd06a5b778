"""Iterative solves, whose derivatives are further solves."""

import numpy as np
import pytest

import ebbtide.numpy as jnp
from ebbtide import grad, hessian, jacfwd, jacrev, jit, lax, vmap
from ebbtide.scipy.sparse.linalg import bicgstab, cg

rng = np.random.default_rng(0)
GENERAL = rng.normal(size=(5, 5)) + 5 * np.eye(5)
POSITIVE, B = GENERAL @ GENERAL.T, rng.normal(size=5)


@pytest.mark.parametrize(("solver", "matrix"), [(cg, POSITIVE), (bicgstab, GENERAL)])
def test_solutions_and_their_derivatives(solver, matrix):
    inverse, every = np.linalg.inv(matrix), jnp.arange(5)
    x = inverse @ B

    def solve(shift, b=B):
        def matvec(v):
            return matrix @ v + shift * v[every]

        return solver(matvec, b, np.ones(5), tol=1e-13, M=lambda r: r / np.diag(matrix))[0]

    np.testing.assert_allclose(solver(matrix, B, tol=1e-13)[0], x)
    for jacobian in (jacfwd, jacrev):
        np.testing.assert_allclose(jacobian(solve)(0.0), -inverse @ x)
        np.testing.assert_allclose(jacobian(solve, 1)(0.0, B), inverse)
    np.testing.assert_allclose(hessian(solve)(0.0), 2 * inverse @ inverse @ x)
    np.testing.assert_allclose(jit(vmap(solve, (None, 0)))(0.0, np.eye(5)), inverse.T)


@pytest.mark.parametrize("solver", [cg, bicgstab])
def test_pytrees_zeros_and_exact_first_steps(solver):
    def double(p):
        return {name: 2 * value for name, value in p.items()}

    x, info = solver(double, {"a": jnp.arange(3), "b": 4.0})
    assert (x["a"].tolist(), x["b"], info) == ([0, 0.5, 1], 2, None)
    assert solver(POSITIVE, np.zeros(5))[0].tolist() == [0] * 5
    assert grad(lambda b: solver(lambda x: 4 * x, b)[0])(0.0) == 0.25
    with pytest.raises(TypeError, match=r"square.*\(2, 5\)"):
        solver(POSITIVE[:2], B)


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
            return bicgstab(g, y, tol=1e-13)[0]

        return lax.custom_root(lambda x: x * x - a, a, lambda f, _: jnp.sqrt(a), tangent_solve)

    a = np.array([[1.0, 4.0], [9.0, 16.0]])
    np.testing.assert_allclose(derivative(lambda a: vmap(root)(a).sum())(a), 0.5 / np.sqrt(a))


def test_a_tridiagonal_solve():
    lower, diagonal, upper = GENERAL[0], np.diag(POSITIVE), GENERAL[1]
    matrix = np.diag(lower[1:], -1) + np.diag(diagonal) + np.diag(upper[:-1], 1)
    solve = lax.linalg.tridiagonal_solve
    np.testing.assert_allclose(solve(lower, diagonal, upper, matrix), np.eye(5), atol=1e-14)
    jacobian = jacrev(lambda b: solve(lower, diagonal, upper, b[:, None])[:, 0])(B)
    np.testing.assert_allclose(jacobian, np.linalg.inv(matrix))
    with pytest.raises(TypeError, match=r"\(5,\), \(5,\), \(5,\), \(5,\)"):
        solve(lower, diagonal, upper, B)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("b", [B, GENERAL])
def test_a_triangular_solve_from_either_side(transposed, b):
    factor = np.linalg.cholesky(POSITIVE)
    np.testing.assert_allclose(lax.linalg.cholesky(POSITIVE), factor)
    matrix, options = factor.T if transposed else factor, {"lower": True, "transpose_a": transposed}
    solve = lax.linalg.triangular_solve
    np.testing.assert_allclose(matrix @ solve(factor, b, left_side=True, **options), b)
    np.testing.assert_allclose(solve(factor, b, **options) @ matrix, b)
