"""Jacobians whose pattern comes from the graph: against dense solves, NumPy and SciPy."""

import numpy as np
import pytest
import scipy.integrate

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq, lax
from ebbtide.nonlinear import lineax, optimistix

rng = np.random.default_rng(0)
N = 144
SOURCE, PARTNER, PRODUCT = rng.integers(0, N, (3, 3 * N))
PARTNER[::4] = 5  # One species takes part in a quarter of the reactions.
RATES = 10 ** rng.uniform(-1, 2, 3 * N)
COUPLING = rng.normal(size=(N, N)) * (rng.random((N, N)) < 0.02)


def spread(xp, u):
    return sum(xp.roll(u, s, a) - u for a in range(u.ndim) for s in (-1, 1)).ravel()


def added(xp, places, values):
    return np.bincount(places, values, N) if xp is np else jnp.zeros(N).at[places].add(values)


def network(xp, y, k):
    flow = k * RATES * y[SOURCE] * y[PARTNER]
    return 2 * added(xp, PRODUCT, flow) - added(xp, SOURCE, flow) - added(xp, PARTNER, flow)


FIELDS = {
    "ring": lambda xp, y, k: 90 * k * spread(xp, y) - y**3,
    "torus": lambda xp, y, k: 30 * spread(xp, y.reshape(12, 12)) - k * y**3,
    "upwind": lambda xp, y, k: 20 * k * (xp.roll(y, 1) - y) * y,
    "wave": lambda xp, y, k: xp.concatenate([y[72:], 50 * k * spread(xp, y[:72])]),
    "dense row and column": lambda xp, y, k: xp.concatenate(
        [xp.sum(y**2, keepdims=True) - 200 * y[:1], 40 * spread(xp, y[1:]) - k * y[0] * y[1:]]
    ),
    "network": network,
    "stored matrix": lambda xp, y, k: k * COUPLING @ xp.tanh(y) - 5 * y,
    "mean field": lambda xp, y, k: 50 * (xp.mean(y) - y) - k * y**2,
}
START = 1 + 0.5 * np.sin(np.arange(N) / 7)


def end_of(name, solver, k=1.0, tolerance=1e-9, dtype=float):
    term = diffeq.ODETerm(lambda t, y, k: FIELDS[name](jnp, y, k).astype(dtype))
    steps = diffeq.PIDController(tolerance, tolerance)
    start, ends = START.astype(dtype), np.array([0, 0.5], dtype)
    return diffeq.diffeqsolve(term, solver, *ends, None, start, k, stepsize_controller=steps).ys[0]


def reference(name, k=1.0):
    field = lambda t, y: FIELDS[name](np, y, k)
    return scipy.integrate.solve_ivp(field, (0, 0.5), START, "DOP853", rtol=1e-12, atol=1e-12).y[
        :, -1
    ]


SOLVERS = {
    "Rodas5P": diffeq.Rodas5P(),
    "Kvaerno5": diffeq.Kvaerno5(),
    "BDF": diffeq.BDF(),
    "BDF by GMRES": diffeq.BDF(diffeq.MatrixFreeGMRES()),
    "sparse": diffeq.Rodas5P(diffeq.SparseLU()),
    "GMRES": diffeq.Rodas5P(diffeq.MatrixFreeGMRES()),
    "Kvaerno5 by GMRES": diffeq.Kvaerno5(diffeq.VeryChord(linear_solver=diffeq.MatrixFreeGMRES())),
}


@pytest.mark.parametrize("name", FIELDS)
def test_solutions_and_their_gradients(name):
    wanted = reference(name)
    weights = np.cos(np.arange(N))
    slope = weights @ (reference(name, 1 + 1e-4) - reference(name, 1 - 1e-4)) / 2e-4
    for label, solver in SOLVERS.items():
        np.testing.assert_allclose(end_of(name, solver), wanted, 1e-6, 1e-6, err_msg=label)
        got = ebbtide.grad(lambda k, solver=solver: end_of(name, solver, k) @ weights)(1.0)
        np.testing.assert_allclose(got, slope, 1e-4, 1e-6, err_msg=label)


@pytest.mark.parametrize("name", FIELDS)
def test_a_rosenbrock_step_is_the_dense_one(name):
    def step(linear_solver, k):
        term = diffeq.ODETerm(lambda t, y, k: FIELDS[name](jnp, y, k))
        solver = diffeq.Rodas5P(linear_solver)
        return jnp.sum(jnp.sin(diffeq.diffeqsolve(term, solver, 0, 2e-3, 2e-3, START, k).ys))

    def everything(linear_solver):
        at = lambda k: step(linear_solver, k)
        return [at(1.0), ebbtide.hessian(at)(1.0), *ebbtide.vmap(ebbtide.grad(at))(jnp.arange(2.0))]

    np.testing.assert_allclose(everything(diffeq.SparseLU()), everything(lineax.LU()), 1e-8, 1e-11)


def test_single_precision():
    got = end_of("torus", diffeq.Rodas5P(), tolerance=1e-4, dtype="float32")
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, reference("torus"), 1e-3)


@pytest.mark.parametrize("shape", [(40_000,), (150, 150), (20, 20, 20)])
def test_memory_is_far_below_a_dense_matrix(shape):
    start = np.cos(2 * np.pi * np.indices(shape)[0] / shape[0]).ravel()
    rate = 100 * (2 * np.cos(2 * np.pi / shape[0]) - 2)
    term = diffeq.ODETerm(lambda t, y, args: 100 * spread(jnp, y.reshape(shape)))
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + (100 << 20)):
        got = diffeq.diffeqsolve(term, diffeq.Rodas5P(), 0, 0.02, 0.01, start).ys[0]
    np.testing.assert_allclose(got, start * np.exp(0.02 * rate), atol=1e-7)


def test_a_stencil_written_as_a_product_with_padded_windows_is_sparse():
    n = 20_000
    windows, start = np.arange(n)[:, None] + np.arange(3), np.sin(np.pi * np.arange(1, n + 1) / 59)
    term = diffeq.ODETerm(lambda t, y, args: jnp.pad(y, 1)[windows] @ np.array([1.0, -2, 1]))
    got = diffeq.diffeqsolve(term, diffeq.Rodas5P(diffeq.SparseLU()), 0, 1, 0.5, start).ys[0]
    np.testing.assert_allclose(got[:99], start[:99] * np.exp(2 * np.cos(np.pi / 59) - 2), atol=1e-9)


def test_new_indices_give_a_new_pattern():
    term = diffeq.ODETerm(lambda t, y, order: 1e3 * (y[order] - y))
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(N)
        sparse, dense = (
            diffeq.diffeqsolve(term, diffeq.Rodas5P(how), 0, 1, 0.5, START, order).ys
            for how in (None, lineax.LU())
        )
        np.testing.assert_allclose(sparse, dense, 1e-9)


def awkward_matrix(seed):
    """Regular, with a diagonal that is missing, tiny, or zero only at run time."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 120))
    offsets = np.subtract.outer(np.arange(n), np.arange(n))
    mask = abs(offsets) <= seed % 9 if seed % 2 else rng.random((n, n)) < rng.uniform(0.5, 5) / n
    matrix = rng.normal(size=(n, n)) * mask
    swap = np.minimum(np.arange(n) ^ 1, n - 1) if seed % 2 else rng.permutation(n)
    matrix[np.arange(n), np.arange(n)] *= [0, 1e-14, 1][seed % 3]
    matrix[np.arange(n), swap] = 4 + abs(matrix).sum(1)
    return matrix, mask | (matrix != 0) if seed % 5 else matrix != 0


@pytest.mark.parametrize("seed", range(45))
def test_roots_need_no_good_diagonal(seed):
    matrix, mask = awkward_matrix(seed)
    rows, columns = np.nonzero(mask)
    b, weights = np.random.default_rng(seed).normal(size=(2, len(matrix)))

    @ebbtide.jit
    def root(entries, b):
        residual = lambda y, args: (-b).at[rows].add(entries * y[columns])
        newton = optimistix.Newton(1e-10, 1e-10, linear_solver=diffeq.SparseLU())
        found = optimistix.root_find(residual, newton, 0 * b, max_steps=2).value
        return found @ weights, found

    slope, found = ebbtide.grad(root, 1, has_aux=True)(matrix[mask], b)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, b), 1e-10, 1e-12)
    np.testing.assert_allclose(slope, np.linalg.solve(matrix.T, weights), 1e-10, 1e-12)


@pytest.mark.parametrize(
    "solver",
    [
        optimistix.Newton(1e-10, 1e-10),
        optimistix.Chord(1e-10, 1e-10),
        optimistix.Newton(1e-10, 1e-10, linear_solver=diffeq.MatrixFreeGMRES()),
        optimistix.FixedPointIteration(1e-12, 1e-12),
    ],
)
def test_large_fixed_points_and_their_gradients(solver):
    wanted = 0.3 * np.sin(np.arange(30_000))
    image = lambda xp, y: 0.1 * spread(xp, y) + 0.1 * y**2

    def total(b):
        found = optimistix.fixed_point(lambda y, b: image(jnp, y) + b, solver, 0 * b, b).value
        return found.sum(), found

    slope, found = ebbtide.grad(total, has_aux=True)(jnp.asarray(wanted - image(np, wanted)))
    np.testing.assert_allclose(found, wanted, atol=1e-9)
    slope = np.asarray(slope)
    np.testing.assert_allclose(slope - 0.1 * spread(np, slope) - 0.2 * wanted * slope, 1, 1e-7)


def test_a_singular_sparse_system_is_refused():
    with pytest.raises(RuntimeError, match="singular"):
        optimistix.root_find(
            lambda y, args: y[np.arange(N) // 2] - np.arange(N),
            optimistix.Newton(1e-8, 1e-8),
            START,
        )


def second_difference(y, i):
    return y[i - 1] - 2 * y[i] + y[(i + 1) % len(y)]


def relaxed(y):
    """y itself, by an iteration of unknown length."""
    is_far = lambda z: jnp.max(abs(z - y)) > 1e-13
    return lax.while_loop(is_far, lambda z: y + 1e-3 * jnp.sin(z - y), 0 * y)


LOOPS = {
    "map": lambda y: lax.map(lambda i: second_difference(y, i), jnp.arange(len(y))),
    "cells": lambda y: lax.fori_loop(
        0, len(y), lambda i, rates: rates.at[i].set(second_difference(y, i)), jnp.zeros(len(y))
    ),
    "carry": lambda y: sum(
        lax.scan(lambda last, x: (x, last - x), y[0 if back else -1], y, reverse=back)[1]
        for back in (False, True)
    ),
    "shifts": lambda y: lax.fori_loop(0, 2, lambda k, d: d + jnp.roll(y, 2 * k - 1) - y, 0 * y),
    "while": lambda y: spread(jnp, relaxed(y)),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_in_the_field_does_not_hide_its_pattern(name):
    n = 4000  # A dense Jacobian takes 128 MB.
    start, term = np.cos(np.pi * np.arange(n) / 20), diffeq.ODETerm(lambda t, y, _: LOOPS[name](y))
    with ebbtide.memory.limit(ebbtide.memory.live_bytes() + (100 << 20)):
        got = diffeq.diffeqsolve(term, diffeq.Rodas5P(diffeq.SparseLU()), 0, 2, 1, start).ys[0]
    np.testing.assert_allclose(got, start * np.exp(4 * np.cos(np.pi / 20) - 4), atol=1e-9)


def test_a_matrix_made_of_parameters_keeps_its_zeros():
    n = 1500

    @ebbtide.jit
    def end(k, start):
        matrix = k * (jnp.eye(n, k=1) + jnp.eye(n, k=-1)) - jnp.diag(2 * k * jnp.ones(n))
        term = diffeq.ODETerm(lambda t, y, _: matrix @ y)
        return diffeq.diffeqsolve(term, diffeq.Rodas5P(), 0, 2, 1, start).ys[0]

    start = np.sin(np.pi * np.arange(1, n + 1) / 19)
    assert end.lower(1.0, start).memory_analysis().temp_size_in_bytes < 1.5 * 8 * n * n
    np.testing.assert_allclose(
        end(1.0, start), start * np.exp(4 * np.cos(np.pi / 19) - 4), atol=1e-9
    )


@pytest.mark.parametrize("solver", [diffeq.Rodas5P(), diffeq.BDF()], ids=["Rodas5P", "BDF"])
def test_a_stencil_with_a_mean_field(solver):
    """The field keeps a wave's shape, and its squared height a solves a' = 2 a (r - k a / 2)."""
    n = 8200
    wave = np.cos(2 * np.pi * np.arange(n) / n)
    rate = 1 + 1e6 * (2 * np.cos(2 * np.pi / n) - 2)

    def height(k):
        term = diffeq.ODETerm(lambda t, y, k: 1e6 * spread(jnp, y) + y * (1 - k * jnp.mean(y * y)))
        steps = diffeq.PIDController(1e-5, 1e-5)
        found = diffeq.diffeqsolve(term, solver, 0, 1, None, wave, k, stepsize_controller=steps)
        return found.ys[0, 0]

    growth = np.expm1(2 * rate) / (2 * rate)
    value, slope = map(float, ebbtide.value_and_grad(height)(3.0))
    assert value == pytest.approx(np.exp(rate) / np.sqrt(1 + 3 * growth), rel=1e-4)
    assert slope == pytest.approx(-value * growth / (2 + 6 * growth), rel=1e-4)


def test_bdf_follows_a_derivative_at_rest_whose_stiffness_fades():
    def field(t, y, a):
        return 1e6 * jnp.exp(-4 * t) * (a * jnp.sin(t) - y) + a * jnp.cos(t)

    def end(a):
        term, steps = diffeq.ODETerm(field), diffeq.PIDController(1e-8, 1e-8)
        arguments = term, diffeq.BDF(), 0, 5, None, jnp.zeros(N), a
        return diffeq.diffeqsolve(*arguments, stepsize_controller=steps).ys.sum()

    np.testing.assert_allclose(ebbtide.grad(end)(jnp.zeros(N)), np.sin(5), rtol=1e-5)
