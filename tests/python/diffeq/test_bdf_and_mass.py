"""The BDF method and mass matrices, against closed forms and SciPy."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg

import ebbtide
import ebbtide.numpy as jnp
from ebbtide import diffeq
from ebbtide.nonlinear import optimistix

BOTH = pytest.mark.parametrize("solver", [diffeq.Rodas5P(), diffeq.BDF()], ids=["Rodas5P", "BDF"])


def solve(term, solver, t1, y0, args=None, tolerance=1e-9, jump_ts=None, **options):
    steps = diffeq.PIDController(tolerance, tolerance, jump_ts=jump_ts)
    return diffeq.diffeqsolve(
        term, solver, 0, t1, None, y0, args, stepsize_controller=steps, **options
    )


def van_der_pol(xp, y):
    return xp.stack([y[1], 1e4 * ((1 - y[0] ** 2) * y[1] - y[0])])


def test_bdf_reaches_high_orders_on_a_stiff_problem():
    times, start = np.linspace(0, 2, 21), np.array([2.0, 0])
    wanted = scipy.integrate.solve_ivp(
        lambda t, y: van_der_pol(np, y), (0, 2), start, "LSODA", times, rtol=1e-12, atol=1e-12
    )
    term = diffeq.ODETerm(lambda t, y, args: van_der_pol(jnp, y))
    got = solve(term, diffeq.BDF(), 2, start, saveat=diffeq.SaveAt(ts=times))
    np.testing.assert_allclose(got.ys, wanted.y.T, 1e-5)
    assert got.stats["num_steps"] < 4000  # Order 3 would take five times as many.


@pytest.mark.parametrize("t1", [3.0, -3.0])
def test_bdf_has_dense_output_and_derivatives_in_either_direction(t1):
    term = diffeq.ODETerm(lambda t, y, w: {"x": w * y["v"], "v": -w * y["x"]})

    def at(w, t):
        start = {"x": 1.0, "v": 0.0}
        dense = solve(term, diffeq.BDF(), t1, start, w, saveat=diffeq.SaveAt(dense=True))
        return dense.evaluate(t)["x"]

    t, w = 0.77 * t1, np.array([1.0, 2.0])
    value, slope = ebbtide.vmap(ebbtide.value_and_grad(at), (0, None))(w, t)
    np.testing.assert_allclose(value, np.cos(w * t), atol=1e-6)
    np.testing.assert_allclose(slope, -t * np.sin(w * t), atol=1e-5)
    np.testing.assert_allclose(ebbtide.hessian(at)(1.0, t), -t * t * np.cos(t), atol=1e-4)


def test_bdf_controls_the_error_of_a_derivative_at_rest():
    term = diffeq.ODETerm(lambda t, y, args: jnp.stack([y[1], -jnp.sin(y[0])]))
    end = lambda x: solve(term, diffeq.BDF(), 10, jnp.stack([x, 0.0]), tolerance=1e-8).ys[0, 0]
    np.testing.assert_allclose(ebbtide.grad(end)(0.0), np.cos(10), 1e-3)


def test_bdf_starts_again_after_a_reset():
    term = diffeq.ODETerm(lambda t, y, args: -y)
    refill = diffeq.Event(
        lambda t, y, args, **_: y - 0.5,
        optimistix.Newton(1e-10, 1e-10),
        reset=lambda t, y, args: 1.0,
    )
    got = solve(term, diffeq.BDF(), 2, 1.0, event=refill)
    np.testing.assert_allclose(got.ys, 4 * np.exp(-2), 1e-6)


def test_bdf_in_single_precision():
    with ebbtide.enable_x64(False):
        term = diffeq.ODETerm(lambda t, y, args: -1e3 * (y - jnp.cos(t)) - jnp.sin(t))
        got = solve(term, diffeq.BDF(), 5.0, jnp.ones(3), tolerance=1e-5)
    assert got.ys.dtype == np.float32
    np.testing.assert_allclose(got.ys, np.cos(5), 1e-4)


def test_bdf_fails_where_the_field_is_nan():
    with pytest.raises(RuntimeError, match="NaN"):
        solve(diffeq.ODETerm(lambda t, y, args: jnp.sqrt(1 - t) * y), diffeq.BDF(), 2, 1.0)


def test_bdf_needs_adaptive_steps():
    with pytest.raises(ValueError, match="adaptive"):
        diffeq.diffeqsolve(diffeq.ODETerm(lambda t, y, args: -y), diffeq.BDF(), 0, 1, 0.1, 1.0)


def constrained(t, y, k):
    """x' = -z, with z^3 + z = (k x)^3 + k x: so z is k x."""
    x, z = y
    return jnp.stack([-z, z**3 + z - (k * x) ** 3 - k * x])


MIXING = np.array([[2.0, 1], [-1, 3]])


@BOTH
@pytest.mark.parametrize("mixed", [False, True])
def test_a_constraint_holds_from_a_start_that_misses_it(solver, mixed):
    term = diffeq.MassMatrixTerm(constrained, np.array([1, 0]))
    if mixed:
        term = diffeq.MassMatrixTerm(lambda *x: MIXING @ constrained(*x), MIXING * [1, 0])
    times = np.linspace(0, 2, 9)
    path = lambda k: (
        solve(term, solver, 2, np.array([1.0, 0]), k, saveat=diffeq.SaveAt(ts=times)).ys
    )
    x = np.exp(-1.5 * times)
    np.testing.assert_allclose(path(1.5), np.stack([x, 1.5 * x], 1), atol=1e-7)
    slopes = np.stack([-times * x, x - 1.5 * times * x], 1)
    np.testing.assert_allclose(ebbtide.jacrev(path)(1.5), slopes, atol=1e-6)


@BOTH
def test_an_algebraic_variable_follows_a_jump(solver):
    field = lambda t, y, args: jnp.stack([y[1], y[1] - jnp.where(t < 1, 1.0, -3.0)])
    term = diffeq.MassMatrixTerm(field, np.array([1, 0]))
    got = solve(term, solver, 2, np.zeros(2), jump_ts=np.array([1.0]))
    np.testing.assert_allclose(got.ys[0], [-2, -3], 1e-7)


@BOTH
def test_finite_elements_and_the_derivative_in_their_mass(solver):
    n = 80
    beside = np.eye(n, k=1) + np.eye(n, k=-1)
    mass, stiffness, start = (4 * np.eye(n) + beside) / 6, 50 * (beside - 2 * np.eye(n)), np.ones(n)
    term = lambda scale: diffeq.MassMatrixTerm(lambda t, y, args: stiffness @ y, scale * mass)
    end = lambda scale: solve(term(scale), solver, 1, start).ys[0]
    rates = np.linalg.solve(mass, stiffness)
    wanted = scipy.linalg.expm(rates) @ start
    np.testing.assert_allclose(end(1.0), wanted, atol=1e-7)
    np.testing.assert_allclose(ebbtide.jacfwd(end)(1.0), -rates @ wanted, atol=1e-6)


@BOTH
def test_a_large_system_whose_constraints_have_no_diagonal(solver):
    n = 2000
    wave = np.cos(2 * np.pi * np.arange(n) / 40)

    def field(t, y, args):
        u, flux = y
        return flux - jnp.roll(flux, 1), jnp.roll(flux - 30 * (jnp.roll(u, -1) - u), 7)

    term = diffeq.MassMatrixTerm(field, np.repeat([1, 0], n))
    got = solve(term, solver, 1, (wave, 0 * wave), tolerance=1e-8).ys[0][0]
    np.testing.assert_allclose(got, wave * np.exp(60 * (np.cos(np.pi / 20) - 1)), atol=1e-6)


def test_mass_matrices_that_cannot_serve_are_refused():
    term, start = diffeq.MassMatrixTerm(constrained, np.array([1, 0])), np.ones(2)
    with pytest.raises(ValueError, match="Rodas5P or BDF"):
        solve(term, diffeq.Tsit5(), 1, start, 1.0)
    with pytest.raises(ValueError, match="only term"):
        solve(diffeq.MultiTerm(term, term), diffeq.Rodas5P(), 1, start, 1.0)
    with pytest.raises(ValueError, match="backsolve"):
        solve(term, diffeq.BDF(), 1, start, 1.0, adjoint=diffeq.BacksolveAdjoint())
    with pytest.raises((ValueError, TypeError), match="square mass matrix"):
        solve(diffeq.MassMatrixTerm(constrained, np.ones(3)), diffeq.BDF(), 1, start, 1.0)
    index_2 = diffeq.MassMatrixTerm(lambda t, y, args: y[::-1], np.array([1, 0]))
    with pytest.raises(RuntimeError, match="index 1"):
        solve(index_2, diffeq.Rodas5P(), 1, start)


@pytest.mark.parametrize(
    ("constraint", "guess", "root"),
    [
        (lambda z: 1e-12 * jnp.expm1(z / 0.025) - 1, 0, 0.025 * np.log(1e12)),
        (lambda z: jnp.arctan(z - 1), 5, 1),
        (lambda z: z * z - 1e-24, 1e-7, 1e-12),
    ],
    ids=["diode", "saturating", "tiny"],
)
def test_a_start_that_is_far_from_its_constraint(constraint, guess, root):
    field = lambda t, y, _: jnp.array([-y[0], constraint(y[1])])
    term, steps = (
        diffeq.MassMatrixTerm(field, np.array([1.0, 0])),
        diffeq.PIDController(1e-8, 1e-20),
    )
    start = np.array([1.0, guess])
    found = diffeq.diffeqsolve(term, diffeq.Rodas5P(), 0, 1, None, start, stepsize_controller=steps)
    np.testing.assert_allclose(found.ys[0], [np.exp(-1), root], rtol=1e-6)


@BOTH
@pytest.mark.parametrize(
    "mass", [[[1, 0], [0, 1e-18]], [[1, 0.5], [0, 1e-18]], [[1, 0], [1, 1e-18]]]
)
def test_the_rank_of_a_mass_does_not_depend_on_its_units(solver, mass):
    mass, start = np.array(mass), np.array([1.0, 1e18 if mass[1][0] else 1])
    term = diffeq.MassMatrixTerm(lambda t, y, args: -(mass @ y), mass)
    np.testing.assert_allclose(solve(term, solver, 1, start).ys[0], start / np.e, rtol=1e-6)


@BOTH
def test_an_empty_interval_moves_along_the_constraints(solver):
    field = lambda t, y, args: jnp.stack([-y[1], y[1] - 3 * y[0] - t])
    term = diffeq.MassMatrixTerm(field, np.array([2.0, 0]))
    slopes = ebbtide.jacrev(lambda t1: solve(term, solver, t1, np.array([1.0, 3])).ys[0])(0.0)
    np.testing.assert_allclose(slopes, [-1.5, -3.5])
